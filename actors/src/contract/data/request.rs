//! What a get or put asks for.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;
use std::time::{Duration, Instant};

use crate::Notation;
use crate::contract::wait::{Freshness, WaitOptions, deadline_in};
use crate::time::LONGEST;
use crate::{Body, Priority, Value};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Op {
    Get,
    Put,
}

/// What a get or put asks of its target. A string alone converts into one.
///
/// ```
/// # use tollgate_actors::{Record, Request};
/// let read = Request::new("select * from item where id = $1").arg(7);
/// let upsert = Request::new("item").key(["id"]).body(Record::new().with("id", 7));
/// ```
#[must_use]
pub struct Request {
    what: Cow<'static, str>,
    args: Vec<Value>,
    /// Of the arguments, up to the last that has one.
    notations: Vec<Notation>,
    key: Vec<String>,
    meta: BTreeMap<String, String>,
    batch_size: usize,
    first_wait: Duration,
    pub(crate) body: Option<Body>,
    pub(crate) idempotent: bool,
    pub(crate) in_scope: bool,
    /// In a pool of one, no later request may reach the server before it.
    pub(crate) keeps_order: bool,
    /// The id of the bursts whose get it is.
    pub(crate) bursts: Option<u64>,
    /// Whether its scope must find out if it takes rows away.
    pub(crate) is_watched: bool,
    is_preview: bool,
    pub(crate) wait_options: WaitOptions,
    pub(crate) freshness: Freshness,
    pub(crate) hold: Duration,
    pub(super) streams: bool,
}

impl Request {
    /// `what` is in the target's own language: a query, a table, a command.
    pub fn new(what: impl Into<Cow<'static, str>>) -> Self {
        Self {
            what: what.into(),
            args: Vec::new(),
            notations: Vec::new(),
            key: Vec::new(),
            meta: BTreeMap::new(),
            batch_size: 1,
            first_wait: Duration::ZERO,
            body: None,
            idempotent: false,
            in_scope: false,
            keeps_order: false,
            bursts: None,
            is_watched: false,
            is_preview: false,
            wait_options: WaitOptions::default(),
            freshness: Freshness::Latest,
            hold: Duration::ZERO,
            streams: false,
        }
    }

    /// Adds an argument. Arguments are always data, never part of the query or command.
    pub fn arg(mut self, value: impl Into<Value>) -> Self {
        self.args.push(value.into());
        self
    }

    /// Adds an argument whose text is not a [literal](Notation::Literal).
    pub fn arg_in(mut self, notation: Notation, value: impl Into<Value>) -> Self {
        self.notations.resize(self.args.len(), Notation::Literal);
        self.notations.push(notation);
        self.arg(value)
    }

    /// What the text of an argument stands for, counting from 0.
    pub fn notation(&self, nth: usize) -> Notation {
        self.notations.get(nth).copied().unwrap_or_default()
    }

    /// Adds several arguments.
    pub fn args(mut self, values: impl IntoIterator<Item = impl Into<Value>>) -> Self {
        self.args.extend(values.into_iter().map(Into::into));
        self
    }

    /// Sets what a put sends.
    pub fn body(mut self, body: impl Into<Body>) -> Self {
        self.body = Some(body.into());
        self
    }

    /// Makes a put of records an upsert: a record replaces the fields it has in the row with
    /// the same values in these columns.
    pub fn key(mut self, columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.key = columns.into_iter().map(Into::into).collect();
        self
    }

    /// Adds metadata, for the types that have a place for it.
    pub fn meta(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.meta.insert(name.into(), value.into());
        self
    }

    /// Has a get from a queue take up to this many messages, and at least one. Default 1.
    pub fn batch(mut self, size: usize) -> Self {
        self.batch_size = size.max(1);
        self
    }

    /// Has a get from an empty queue wait this long for a message. Default not at all.
    pub fn wait_for_first(mut self, time: Duration) -> Self {
        self.first_wait = time.min(LONGEST);
        self
    }

    /// Says that running this twice does no harm. The broker then repeats it once if the
    /// connection fails before any of the reply has been handed over or the body has been read.
    pub fn idempotent(mut self) -> Self {
        self.idempotent = true;
        self
    }

    /// What [`wait_timeout`](Self::wait_timeout) has set.
    pub fn own_wait_timeout(&self) -> Option<Duration> {
        self.wait_options.timeout
    }

    /// Waits this long for a connection, in place of the pool's `wait_timeout`.
    pub fn wait_timeout(mut self, timeout: Duration) -> Self {
        self.wait_options.timeout = Some(timeout);
        self
    }

    /// Gives the whole request this long from now, in place of the pool's `deadline`: the wait for a
    /// connection, the work, and the reading of its reply. The server is then told to stop.
    ///
    /// It fails as [`Timeout`](crate::ErrorKind::Timeout), or a put that was sent as
    /// [`OutcomeUnknown`](crate::ErrorKind::OutcomeUnknown).
    pub fn deadline(mut self, within: Duration) -> Self {
        self.wait_options.deadline = deadline_in(within);
        self
    }

    /// Says that this get only reads. It may then go to a [replica](crate::Resource::replica), and is
    /// [idempotent](Self::idempotent). In a scope, [the scope decides](crate::Scope::read_only).
    pub fn read_only(mut self) -> Self {
        self.freshness = Freshness::WithinLag;
        self.idempotent()
    }

    /// As [`read_only`](Self::read_only), and it sees all that was committed before `instant`. To
    /// read your own write, take that when the write has returned.
    pub fn read_only_after(mut self, instant: Instant) -> Self {
        self.freshness = Freshness::After(instant.into());
        self.idempotent()
    }

    /// Sets the queue to wait in.
    pub fn priority(mut self, priority: Priority) -> Self {
        self.wait_options.priority = priority;
        self
    }

    /// Names this request where timeouts and statistics list who holds the connections.
    pub fn label(mut self, label: impl Into<Cow<'static, str>>) -> Self {
        self.wait_options.label = Some(label.into());
        self
    }

    /// Keeps the connection this much longer, as a slow caller would in a load test.
    pub fn hold(mut self, time: Duration) -> Self {
        self.hold = time;
        self
    }

    /// Has a put hand over a reply of more than 1 MiB while it still runs, so that only the end of
    /// that reply tells its outcome. Read such a reply to its end: dropping it cancels the put.
    pub fn stream_reply(mut self) -> Self {
        self.streams = true;
        self
    }

    /// Says that the scope of this get will be rolled back. It fails as
    /// [`Unsupported`](crate::ErrorKind::Unsupported) on a queue that would be the worse for that, or
    /// if it turns out to change rows.
    pub fn preview(mut self) -> Self {
        self.is_preview = true;
        self
    }

    /// The query, table or command.
    pub fn what(&self) -> &str {
        &self.what
    }

    /// The arguments, in order.
    pub fn arguments(&self) -> &[Value] {
        &self.args
    }

    /// The columns to upsert on; none for a plain insert.
    pub fn key_columns(&self) -> &[String] {
        &self.key
    }

    /// The metadata.
    pub fn metadata(&self) -> &BTreeMap<String, String> {
        &self.meta
    }

    /// The most messages that a get from a queue may take.
    pub fn batch_size(&self) -> usize {
        self.batch_size
    }

    /// How long a get from an empty queue waits for a message.
    pub fn first_wait(&self) -> Duration {
        self.first_wait
    }

    /// Whether there is a body to take.
    pub fn has_body(&self) -> bool {
        self.body.is_some()
    }

    /// The body, if it was given as bytes or text and so is all at hand.
    pub fn body_bytes(&self) -> Option<&[u8]> {
        self.body.as_ref()?.bytes.as_deref()
    }

    /// Whether a scope sent it. Only then may its caller go on using the connection.
    pub fn is_in_scope(&self) -> bool {
        self.in_scope
    }

    /// Whether it is a [preview](Self::preview).
    pub fn is_preview(&self) -> bool {
        self.is_preview
    }

    /// Takes the body out. From then on the broker cannot repeat the request.
    pub fn take_body(&mut self) -> Option<Body> {
        self.body.take()
    }

    pub(crate) fn without_body(&self) -> Self {
        Self {
            what: self.what.clone(),
            args: self.args.clone(),
            notations: self.notations.clone(),
            key: self.key.clone(),
            meta: self.meta.clone(),
            body: None,
            wait_options: self.wait_options.clone(),
            ..*self
        }
    }
}

impl From<&str> for Request {
    fn from(what: &str) -> Self {
        Self::new(what.to_owned())
    }
}

impl From<String> for Request {
    fn from(what: String) -> Self {
        Self::new(what)
    }
}

/// Shows no text or value, since any of them may be a secret.
impl fmt::Debug for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request")
            .field("arguments", &self.args.len())
            .field("body", &self.body)
            .finish_non_exhaustive()
    }
}
