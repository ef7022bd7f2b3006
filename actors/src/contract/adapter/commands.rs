//! How flows use a type that holds keys.

use std::fmt::Debug;
use std::panic::RefUnwindSafe;

use super::BoxFuture;
use crate::{Item, Record, Reply, Request, Result};

/// Sends a get to the resource that a flow reads.
pub type SendGet<'a> = dyn Fn(Request) -> BoxFuture<'a, Result<Reply>> + Send + Sync + 'a;

/// What flows need to know of the commands of a type that holds [keys](super::Model::Keys).
pub trait Commands: Debug + Sync + RefUnwindSafe {
    /// The key that a put of `command` writes to.
    fn key<'a>(&self, command: &'a str) -> Option<&'a str>;

    /// Whether `command` appends its body to that key, where a [`Consumer`] finds it as it was.
    fn appends(&self, command: &str) -> bool;

    /// Whether `command` may replace what an earlier one has written to that key. A replay then
    /// keeps an entry that a later record may have superseded.
    fn overwrites(&self, command: &str) -> bool {
        !self.appends(command)
    }

    /// Whether `command` takes a record as further arguments: names and values in turn.
    fn takes_fields(&self, command: &str) -> bool;

    /// Finds out how to consume a key. After `None`, for a key that does not exist yet, the flow asks
    /// again at its next poll.
    fn consumer<'a>(
        &'a self,
        subscription: &'a Subscription,
        get: &'a SendGet<'a>,
    ) -> BoxFuture<'a, Result<Option<Box<dyn Consumer>>>>;
}

/// Which key a flow consumes, and under which names.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Subscription {
    /// The key.
    pub key: String,
    /// The flow's name, which is the default of the next two.
    pub flow: String,
    /// The source's `group`.
    pub group: Option<String>,
    /// The source's `consumer`.
    pub consumer: Option<String>,
    /// Whether this is a dry run, in which nothing may change.
    pub is_preview: bool,
}

/// The requests that consume one key. The server must hold each item that is fetched until it is
/// acknowledged, and give what it holds first.
pub trait Consumer: Send + Sync {
    /// A get of up to `most` items, after those whose `receipts` the flow has.
    fn fetch(&self, receipts: &[String], most: usize) -> Request;

    /// Turns a record of that get's reply into a receipt, and the item unless it has been deleted.
    /// An item that is a record goes on with its receipt as the metadata `entry_id`.
    fn read(&self, record: Record) -> Result<(String, Option<Item>)>;

    /// A put after which these items never come again.
    fn acknowledge(&self, receipts: Vec<String>) -> Request;
}
