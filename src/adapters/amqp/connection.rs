//! One connection and its three channels.
//!
//! The server refuses a method by closing its channel, and takes back the messages that were
//! read there. So gets, puts and a lease's holder each have their own, opened when it is needed.

use std::fmt;
use std::sync::Arc;

use lapin::Channel;
use lapin::options::QueueDeclareOptions;
use lapin::protocol::constants::REPLY_SUCCESS;
use lapin::types::FieldTable;

use super::failure::{queue_name, without_effect};
use super::fetch_limit::Sizes;
use super::link::Link;
use super::outbox::Outbox;
use super::publisher::Publisher;
use super::queues::{Kinds, Queues};
use super::receiver::Receiver;
use super::{Params, login};
use crate::adapter::{Condition, ConnectContext};
use crate::{Error, ErrorKind, Result};

/// What a lease of an AMQP resource derefs to.
pub struct Connection {
    pub(super) client: lapin::Connection,
    pub(super) version: Option<String>,
    pub(super) receiver: Receiver,
    pub(super) publisher: Publisher,
    /// The puts of the open transaction, if there is one.
    pub(super) transaction: Option<Outbox>,
    pub(super) buffer_mib: u16,
    raw: Option<Channel>,
    /// Whether `raw` has been handed out since the connection was clean.
    lent: bool,
    pub(super) link: Link,
    pub(super) sizes: Arc<Sizes>,
    pub(super) kinds: Arc<Kinds>,
}

impl Connection {
    /// Makes a durable queue, unless there is one of this name and kind already.
    pub async fn declare_queue(&mut self, name: &str) -> Result<()> {
        let name = queue_name(name)?;
        let channel = self.publisher.channel(&self.client).await?;
        let options = QueueDeclareOptions {
            durable: true,
            ..QueueDeclareOptions::default()
        };
        let declared = channel.queue_declare(name, options, FieldTable::default());
        declared.await.map(drop).map_err(without_effect)
    }

    /// The driver's channel, for everything else. It is closed when the lease ends, and replaced
    /// if the server has closed it. What is done on it is no part of a scope's transaction. If it
    /// declares an exclusive queue, the whole connection is closed, which deletes that queue.
    pub async fn channel(&mut self) -> Result<&Channel> {
        self.lent = true;
        let channel = match self.raw.take().filter(is_open) {
            Some(channel) => channel,
            None => self.client.create_channel().await.map_err(without_effect)?,
        };
        Ok(self.raw.insert(channel))
    }

    pub(super) async fn open(context: &ConnectContext<'_, Params>) -> Result<Self> {
        let (link, client) = login::log_in(context).await?;
        Ok(Self {
            client,
            version: login::version(link.greeting()),
            receiver: Receiver::default(),
            publisher: Publisher::default(),
            transaction: None,
            buffer_mib: context.params().buffer_mib,
            raw: None,
            lent: false,
            link,
            sizes: context.factory(),
            kinds: context.factory(),
        })
    }

    pub(super) fn mark_clean(&mut self) {
        self.lent = false;
        self.link.take_exclusive_queue();
    }

    pub(super) fn condition(&self) -> Condition {
        let status = self.client.status();
        // A server that is short of memory or disk reads nothing from a connection that has
        // published, not even a get that would relieve it.
        if !status.connected() || status.blocked() {
            Condition::Broken
        } else if self.lent || self.transaction.is_some() || !self.receiver.is_settled() {
            Condition::Dirty
        } else {
            Condition::Clean
        }
    }

    pub(super) async fn give_back(&mut self) -> Result<()> {
        let mut queues = Queues {
            client: &self.client,
            publisher: &mut self.publisher,
            kinds: &self.kinds,
        };
        let mut numbers = (self.version.iter()).flat_map(|text| text.split([' ', '.']));
        let major = numbers.find_map(|part| part.parse().ok()).unwrap_or(0);
        self.receiver.give_back(&mut queues, major).await
    }

    pub(super) async fn roll_back(&mut self) -> Result<()> {
        self.transaction = None;
        self.give_back().await?;
        self.link.limit_reads(None);
        Ok(())
    }

    pub(super) async fn reset(&mut self) -> Result<()> {
        self.roll_back().await?;
        self.publisher.abandon().await?;
        close(self.raw.take()).await?;
        if self.link.take_exclusive_queue() {
            let cause = "an exclusive queue ends only with its connection";
            return Err(Error::new(ErrorKind::Unsupported, cause));
        }
        self.lent = false;
        self.receiver.ping(&self.client).await
    }

    pub(super) async fn close(self) {
        if self.client.close(REPLY_SUCCESS, "OK".into()).await.is_ok() {
            self.link.closed().await;
        }
    }
}

impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Connection")
            .field("version", &self.version)
            .finish_non_exhaustive()
    }
}

pub(super) fn is_open(channel: &Channel) -> bool {
    channel.status().connected()
}

/// When this returns, the server has ended the channel's consumers. Its messages go back soon after.
pub(super) async fn close(channel: Option<Channel>) -> Result<()> {
    let Some(channel) = channel.filter(is_open) else {
        return Ok(());
    };
    match channel.close(REPLY_SUCCESS, "OK".into()).await {
        // The server was first.
        Err(error) if error.is_amqp_soft_error() => Ok(()),
        closed => closed.map_err(without_effect),
    }
}
