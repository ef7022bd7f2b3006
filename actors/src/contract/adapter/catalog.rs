//! What a target offers, and the structure of each item.

use serde::Serialize;

use super::BoxFuture;
use crate::{BoxError, Record};

/// Listing what the target behind a connection `C` offers. Neither call changes anything. Each has
/// the `request_timeout`, and its errors count as they do for [`Get`](super::Get).
pub trait Catalog<C>: Send + Sync {
    /// Every item, in the order of their names. One that cannot be used is listed with its status.
    fn list<'a>(
        &'a self,
        connection: &'a mut C,
    ) -> BoxFuture<'a, Result<Vec<CatalogItem>, BoxError>>;

    /// A JSON Schema for what a get of the item gives, without `$schema` and `title`. `name` is
    /// one from the list, and is data. One that is not there is an error of the kind `Request`.
    fn schema<'a>(
        &'a self,
        connection: &'a mut C,
        name: &'a str,
    ) -> BoxFuture<'a, Result<Record, BoxError>>;
}

/// One thing that a target offers, such as a table or a folder.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct CatalogItem {
    /// Its name, as a request or [`Broker::schema`](crate::Broker::schema) takes it.
    pub name: String,
    /// What it is, in the target's own word: `table`, `view`, `folder`, `file`.
    pub kind: String,
    /// Whether it can be used.
    pub status: ItemStatus,
    /// Why it cannot.
    pub reason: Option<String>,
}

impl CatalogItem {
    /// An item that can be used.
    pub fn new(name: impl Into<String>, kind: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            kind: kind.into(),
            status: ItemStatus::Ok,
            reason: None,
        }
    }

    /// Says that it cannot be used, and why.
    #[must_use]
    pub fn with_status(mut self, status: ItemStatus, reason: impl Into<String>) -> Self {
        (self.status, self.reason) = (status, Some(reason.into()));
        self
    }
}

/// Whether a [`CatalogItem`] can be used.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ItemStatus {
    /// It can be read.
    Ok,
    /// This login may not read it.
    Denied,
    /// Nobody can read it: a view of a table that is gone, a link that leads nowhere.
    Broken,
}
