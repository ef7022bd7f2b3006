//! One connection, and the rule that nobody gets the reply to another's message.

use std::error::Error as _;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::params::{NO_LOGIN, Params, Ping};
use super::wire::Wire;
use crate::adapter::{Condition, ConnectContext};
use crate::adapters::bad_setting;
use crate::adapters::dial::{self, Watcher};
use crate::adapters::site::Endpoint;
use crate::adapters::text::excerpt;
use crate::{Error, ErrorKind, Reset, Result};

const SURPLUS: &str = "the server has sent a message that nobody asked for, so each connection \
                       now serves one request";

/// What a lease of a `tcp` resource derefs to. Its methods have no timeout.
///
/// Nothing tells what a holder's messages have left in the server, so the connection is closed when
/// its lease ends, unless the resource has [`Reset::Dirty`].
///
/// # Cancel safety
///
/// A connection that is returned with a message half sent, or with a reply unread, is closed.
pub struct Connection {
    pub(super) wire: Wire,
    put_reply: Option<bool>,
    ping: Option<Ping>,
    /// It has carried a message that the server may yet answer, or never.
    is_in_doubt: bool,
    /// It has carried a caller's message.
    is_used: bool,
    /// A lease's holder has used it, and the settings do not vouch for holders.
    is_spent: bool,
    trusts_holders: bool,
    server: Endpoint,
    pool: Arc<Usage>,
}

/// What one pool's connections know together.
#[derive(Default)]
struct Usage {
    /// Until somebody reads a reply, a stray one can mislead nobody.
    reads_replies: AtomicBool,
    /// The server may send more than one message for a request, and the rest at any time.
    has_seen_surplus: AtomicBool,
}

impl Connection {
    /// Sends a message and reads one in reply, as a get does.
    pub async fn request(&mut self, message: &[u8]) -> Result<Vec<u8>> {
        self.note_holder();
        self.exchange(message, None).await
    }

    /// Reads the next message, such as a further line of a reply.
    pub async fn receive(&mut self) -> Result<Vec<u8>> {
        self.note_holder();
        self.expect_replies()?;
        self.wire.receive(None).await
    }

    /// Sends a message, as a put does. With `put_reply=true` it also reads the reply and gives it.
    pub async fn send(&mut self, message: &[u8]) -> Result<Option<Vec<u8>>> {
        self.note_holder();
        if self.puts_are_answered() {
            return self.request(message).await.map(Some);
        }
        self.wire.ensure_idle()?;
        self.wire.queue_one(message, 0)?;
        self.flush_one_way(None).await.map(|()| None)
    }

    pub(super) async fn open(context: &ConnectContext<'_, Params>) -> Result<Self> {
        if context.password().is_some() {
            return Err(bad_setting(NO_LOGIN));
        }
        let params = context.params();
        let mut wire = Wire::new(
            dial::to(&params.endpoint, params.tls.as_ref()).await?,
            params.framing.clone(),
        );
        for _ in 0..params.greeting {
            let greeting = wire.receive(None).await;
            greeting.map_err(|error| harmless("no greeting came", error))?;
        }
        let pool = context.factory::<Usage>();
        pool.reads_replies.fetch_or(params.ping.is_some(), Relaxed);
        Ok(Self {
            wire,
            put_reply: params.put_reply,
            ping: params.ping.clone(),
            is_in_doubt: false,
            is_used: false,
            is_spent: false,
            trusts_holders: context.reset() == Reset::Dirty,
            server: params.endpoint.clone(),
            pool,
        })
    }

    pub(super) fn condition(&mut self) -> Condition {
        if self.is_in_doubt && self.pool.reads_replies.load(Relaxed) {
            return Condition::Broken;
        }
        let condition = self.wire.condition();
        match condition {
            _ if self.knows_of_surplus() && self.is_used => Condition::Broken,
            Condition::Clean if self.is_spent => Condition::Used,
            _ => condition,
        }
    }

    /// Tells the pool of a surplus on this connection, and says whether the pool has seen any.
    fn knows_of_surplus(&self) -> bool {
        // The answer to a put in doubt is expected, and so are lines that a holder has not read.
        let is_news = self.wire.has_surplus && !self.is_in_doubt && !self.is_spent;
        if is_news && !self.pool.has_seen_surplus.swap(true, Relaxed) {
            tollgate_actors::log!(warn, server = %self.server, "{SURPLUS}");
        }
        self.pool.has_seen_surplus.load(Relaxed)
    }

    pub(super) fn warning(&self) -> Option<String> {
        self.knows_of_surplus().then(|| SURPLUS.to_owned())
    }

    pub(super) fn mark_clean(&mut self) {
        (self.is_used, self.is_spent) = (false, false);
    }

    fn note_holder(&mut self) {
        (self.is_used, self.is_spent) = (true, !self.trusts_holders);
    }

    /// Says whether this get or put is the first on the connection.
    pub(super) fn begin_turn(&mut self) -> bool {
        !std::mem::replace(&mut self.is_used, true)
    }

    /// Fails if what has just been read may be left over from an earlier request.
    pub(super) fn confirm_replies(&mut self, is_first: bool) -> Result<()> {
        self.wire.condition();
        if is_first || !(self.knows_of_surplus() || self.wire.has_surplus) {
            return Ok(());
        }
        let message = format!("the reply may be an earlier request's: {SURPLUS}");
        Err(Error::new(ErrorKind::OutcomeUnknown, message))
    }

    pub(super) fn puts_are_answered(&self) -> bool {
        self.put_reply == Some(true)
    }

    pub(super) async fn exchange(
        &mut self,
        message: &[u8],
        watcher: Watcher<'_>,
    ) -> Result<Vec<u8>> {
        self.expect_replies()?;
        self.wire.ensure_idle()?;
        self.wire.queue_one(message, 1)?;
        self.wire.receive(watcher).await
    }

    pub(super) async fn flush_one_way(&mut self, watcher: Watcher<'_>) -> Result<()> {
        self.is_in_doubt |= self.put_reply.is_none();
        self.wire.flush(watcher).await
    }

    /// Runs a line of `on_connect`, which is answered unless puts are known not to be.
    pub(super) async fn execute(&mut self, message: &[u8]) -> Result<()> {
        self.wire.ensure_idle()?;
        let is_answered = self.put_reply != Some(false);
        self.wire.queue_one(message, is_answered.into())?;
        let outcome = match is_answered {
            true => self.wire.receive(None).await.map(drop),
            false => self.wire.flush(None).await,
        };
        outcome.map_err(|error| harmless("it was not answered", error))
    }

    pub(super) async fn ping(&mut self) -> Result<()> {
        let Some(ping) = self.ping.clone() else {
            // The runtime gets its turn to learn what the system knows of the socket.
            tokio::task::yield_now().await;
            return self.wire.ensure_idle();
        };
        let reply = self.exchange(&ping.message, None).await;
        let reply = reply.map_err(|error| harmless("the ping was not answered", error))?;
        if reply.starts_with(&ping.reply_start) {
            return Ok(());
        }
        let reply = excerpt(&String::from_utf8_lossy(&reply));
        let message = format!("the ping was answered with `{reply}`, and not as `pong` says");
        Err(Error::new(ErrorKind::Connection, message))
    }

    /// From now on the pool closes each connection that is in doubt.
    fn expect_replies(&mut self) -> Result<()> {
        if !self.pool.reads_replies.load(Relaxed) {
            self.pool.reads_replies.store(true, Relaxed);
        }
        match self.is_in_doubt {
            true => Err(Error::new(
                ErrorKind::Connection,
                "a reply to an earlier put may yet arrive on this connection; say with \
                 `put_reply` in the URL whether the server answers puts",
            )),
            false => Ok(()),
        }
    }
}

/// A failure of the connection, where the outcome of the message matters to nobody. An error that
/// doubts the outcome has the bare failure as its source.
fn harmless(what: &str, error: Error) -> Error {
    let error = (error.source().and_then(|inner| inner.downcast_ref())).unwrap_or(&error);
    let kind = match error.kind() {
        ErrorKind::OutcomeUnknown => ErrorKind::Connection,
        kind => kind,
    };
    Error::new(kind, format!("{what}: {error}")).caused_by(error.clone())
}

impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Connection").finish_non_exhaustive()
    }
}
