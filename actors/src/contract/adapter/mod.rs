//! What to implement for a resource type of your own.

mod catalog;
mod commands;
mod counter;
pub(crate) mod description;
pub(crate) mod erased;
mod listen;
mod model;
mod replicate;
mod share;
mod transact;

use std::any::Any;
use std::collections::BTreeMap;
use std::future::Future;
use std::hash::Hash;
use std::pin::Pin;
use std::sync::{Arc, Mutex};

use secrecy::{ExposeSecret, SecretString};

use crate::sync::lock;
use crate::{BoxError, Error, ErrorKind, Request, Reset, Result};

pub use self::catalog::{Catalog, CatalogItem, ItemStatus};
pub use self::commands::{Commands, Consumer, SendGet, Subscription};
pub use self::counter::TransactionCounter;
pub use self::description::{
    Description, Operation, Parameter, ParameterKind, Place, Role, Server, Versions,
};
pub use self::listen::Listen;
pub use self::model::{Dialect, Model, Queue, Service, Storage};
pub use self::replicate::{Position, Replicate};
pub(crate) use self::share::PoolFactories;
pub use self::share::{Answer, Pipeline, Share, ShareContext, Sharing, WholeReply};
pub use self::transact::Transact;
pub use super::data::writer::ReplyWriter;
pub use super::transaction::TransactionOptions;
pub use super::url::{Url, UrlForm, UrlPair, UrlPart, UrlSyntax};

/// A boxed future, as [`Get`], [`Put`] and hooks return them.
pub type BoxFuture<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;

/// The code for one resource type. Only [`parse`](Self::parse), [`connect`](Self::connect) and
/// [`ping`](Self::ping) are required.
///
/// The broker gives every call a deadline and drops its future when that passes. A method that
/// panics while it works on a connection costs that connection, and nothing else.
///
/// A method may fail with any error. A Tollgate [`Error`] is passed on as it is; any other gets
/// its kind from [`classify`](Self::classify). A connect that fails as
/// [`Authentication`](ErrorKind::Authentication) or [`Settings`](ErrorKind::Settings) fails the
/// waiting callers at once; other failures are retried with backoff while they wait.
#[allow(unused_variables, reason = "the defaults ignore their arguments")]
pub trait Adapter: Send + Sync + Sized + 'static {
    /// The type's name, as in `[types.NAME]` and the `type` label.
    const NAME: &'static str;

    /// OpenTelemetry's `db.system.name` for it.
    const SYSTEM: &'static str = Self::NAME;

    /// The URL schemes that this adapter takes, in lower case.
    const SCHEMES: &'static [&'static str] = &[Self::NAME];

    /// The ways to write its URLs beyond the usual one.
    const URL_FORMS: &'static [UrlForm] = &[];

    /// What a resource of this type may say, in its URL and in settings of its own. A setting that
    /// is not listed here is refused.
    const PARAMETERS: &'static [Parameter] = &[];

    /// The servers that this adapter supports. [`Broker::check`](crate::Broker::check) warns of any
    /// other, unless this is empty.
    const VERSIONS: &'static [Versions] = &[];

    /// What it holds, which decides how flows and the command use it.
    const MODEL: Model = Model::Other;

    /// Metadata that a flow gives each put, or each message for a queue, unless its user gives the
    /// same name. `{id}` in a value stands for an id that stays the same when the put is repeated.
    /// The command's put gives the values that have no `{id}`.
    const DELIVERY_METADATA: &'static [(&'static str, &'static str)] = &[];

    /// A parsed URL. Direct URLs with equal params share a pool, so params must cover the
    /// credentials and TLS settings, and should not keep a difference that is only spelling.
    type Params: Eq + Hash + Send + Sync + 'static;

    /// What a [`Lease`](crate::Lease) derefs to.
    type Connection: Send + 'static;

    /// Parses a URL. It runs in the caller, so it must not block, and its error must not quote
    /// the URL, which may hold a password. An error about an [option](Address::option) names it with
    /// [`Error::with_settings`], so that its line in a settings file can be shown.
    fn parse(&self, address: &Address<'_>) -> Result<Self::Params, BoxError>;

    /// Opens one connection. The driver's own pooling and reconnecting must be off.
    fn connect(
        &self,
        context: &ConnectContext<'_, Self::Params>,
    ) -> impl Future<Output = Result<Self::Connection, BoxError>> + Send;

    /// Proves with a harmless round trip that the connection works.
    fn ping(
        &self,
        connection: &mut Self::Connection,
    ) -> impl Future<Output = Result<(), BoxError>> + Send;

    /// How many hosts these params name. A connect tries them in turn, each with its own
    /// `connect_timeout`; [`ConnectContext::host`] says whose turn it is.
    fn hosts(&self, params: &Self::Params) -> usize {
        1
    }

    /// Every server that a connect with these params may open a socket to. The server's allow-list
    /// judges these, and `load --fault` relays to them. If there are none, the allow-list judges
    /// the URL's hosts as they are written.
    fn servers(&self, params: &Self::Params) -> Vec<Server> {
        Vec::new()
    }

    /// Runs once, before the first connect. If it fails, so does every lease of this type.
    fn start(&self) -> impl Future<Output = Result<(), BoxError>> + Send {
        async { Ok(()) }
    }

    /// Runs once, after the last disconnect, even when [`start`](Self::start) failed.
    fn shutdown(&self) -> impl Future<Output = ()> + Send {
        async {}
    }

    /// Runs when a registry enables a resource, before its first connect. If it fails, the resource
    /// stays disabled. It is not called for a resource that is given to the broker directly.
    fn enable(
        &self,
        resource: &ResourceContext<'_, Self::Params>,
    ) -> impl Future<Output = Result<(), BoxError>> + Send {
        async { Ok(()) }
    }

    /// Runs after [`enable`](Self::enable), once the pool is filled and callers can reach it. If it
    /// fails, the resource is disabled again.
    fn started(
        &self,
        resource: &ResourceContext<'_, Self::Params>,
    ) -> impl Future<Output = Result<(), BoxError>> + Send {
        async { Ok(()) }
    }

    /// Runs once for each [`enable`](Self::enable) that succeeded, when the pool has drained. The
    /// resource may have another name or other params by then. A failure is logged.
    fn disable(
        &self,
        resource: &ResourceContext<'_, Self::Params>,
    ) -> impl Future<Output = Result<(), BoxError>> + Send {
        async { Ok(()) }
    }

    /// Closes a connection, in whatever state it is. The connection counts against `max` until
    /// this returns, so it should wait for the server to close its end.
    fn disconnect(&self, connection: Self::Connection) -> impl Future<Output = ()> + Send {
        async { drop(connection) }
    }

    /// A future that makes this connection's requests fail, now and later, and has the server stop
    /// working on them. It is asked for when a lease with a deadline begins, and awaited only if that
    /// passes. Without one, the broker [ends the session](Self::end_session).
    fn interrupt(&self, connection: &mut Self::Connection) -> Option<BoxFuture<'static, ()>> {
        None
    }

    /// The server's side of a connection that may have to be closed, if
    /// [`end_session`](Self::end_session) can end it.
    fn session(&self, connection: &mut Self::Connection) -> Option<Session> {
        None
    }

    /// Has the server end the [session](Self::session) with this `key`, and says whether it is gone.
    /// The broker asks until it is or its host proves unreachable, and meanwhile counts it against `max`.
    ///
    /// `control` is a new connection to the same host, on which `on_connect` has not run. Another
    /// session may have the same id by now, on a server that has restarted: it must be left alone.
    fn end_session(
        &self,
        control: &mut Self::Connection,
        key: &str,
    ) -> impl Future<Output = Result<bool, BoxError>> + Send {
        async { Err(Error::new(ErrorKind::Unsupported, "this type ends no sessions").into()) }
    }

    /// Makes a connection as good as new: ends whatever request was left unfinished and clears
    /// all server-side state. If this fails, as the default does, the connection is closed.
    fn reset(
        &self,
        connection: &mut Self::Connection,
    ) -> impl Future<Output = Result<(), BoxError>> + Send {
        async { Err(Error::new(ErrorKind::Unsupported, "this type has no reset").into()) }
    }

    /// Takes over the reset of a returned connection that is [`Used`](Condition::Used), or under
    /// [`Reset::Always`] also `Clean`, without waiting. It is not called if the resource has a hook.
    ///
    /// `true` promises that the next holder's requests run in a clean session, with `on_connect` in
    /// force, or not at all; and that the session is cleared within a second if nobody comes.
    /// After `false`, the broker calls [`reset`](Self::reset).
    fn reset_ahead(&self, connection: &mut Self::Connection) -> bool {
        false
    }

    /// Runs one of the `on_connect` statements.
    fn execute(
        &self,
        connection: &mut Self::Connection,
        statement: &str,
    ) -> impl Future<Output = Result<(), BoxError>> + Send {
        async { Err(Error::new(ErrorKind::Settings, "this type runs no statements").into()) }
    }

    /// Runs a statement of a load test's script as it is written, and drops its rows. Unlike a get or
    /// put, it may be `BEGIN`, `COMMIT` or `ROLLBACK`. By default it runs as those of `on_connect` do.
    fn run_raw(
        &self,
        connection: &mut Self::Connection,
        statement: &str,
    ) -> impl Future<Output = Result<(), BoxError>> + Send {
        self.execute(connection, statement)
    }

    /// Called when a connect or a reset is complete, after `on_connect` and the resource's hook.
    /// An adapter that tracks server-side state takes the present state as the clean one.
    fn mark_clean(&self, connection: &mut Self::Connection) {}

    /// Looks at a connection without waiting, whenever it is returned or about to be handed
    /// out. This is on the warm path: keep it to a few loads.
    fn inspect(&self, connection: &mut Self::Connection) -> Condition {
        Condition::Clean
    }

    /// The server's own id for a new connection, such as PostgreSQL's process id. Timeouts and
    /// statistics give it, so that the holder can be found on the server.
    fn session_id(&self, connection: &Self::Connection) -> Option<String> {
        None
    }

    /// What [`Broker::check`](crate::Broker::check) should warn of for this connection.
    fn warning(&self, connection: &Self::Connection) -> Option<String> {
        None
    }

    /// How this connection's link is protected, for [`Broker::check`](crate::Broker::check).
    /// `None` if there is no link, or the adapter cannot tell.
    fn encryption(
        &self,
        params: &Self::Params,
        connection: &Self::Connection,
    ) -> Option<Encryption> {
        None
    }

    /// The kind of one of the driver's errors. Without an answer, a failed connect counts as
    /// [`Connection`](ErrorKind::Connection) and a failed get or put as
    /// [`OutcomeUnknown`](ErrorKind::OutcomeUnknown).
    fn classify(&self, error: &(dyn std::error::Error + 'static)) -> Option<ErrorKind> {
        None
    }

    /// The server's name and version, such as `PostgreSQL 15.4`.
    fn server_version(
        &self,
        connection: &mut Self::Connection,
    ) -> impl Future<Output = Result<Option<String>, BoxError>> + Send {
        async { Ok(None) }
    }

    /// Vets a request to the server from a user with whom the resource is only shared. It must refuse
    /// one that could show the resource's address or password.
    fn check_shared(request: &Request) -> Result<(), BoxError> {
        Ok(())
    }

    /// `Some(self)` for an adapter that implements [`Get`].
    fn as_get(&self) -> Option<&dyn Get<Self::Connection>> {
        None
    }

    /// `Some(self)` for an adapter that implements [`Put`].
    fn as_put(&self) -> Option<&dyn Put<Self::Connection>> {
        None
    }

    /// `Some(self)` for an adapter that implements [`Share`].
    fn as_share(&self) -> Option<&dyn Share<Self::Connection>> {
        None
    }

    /// `Some(self)` for an adapter that implements [`Transact`], unless these params rule
    /// transactions out.
    fn as_transact(&self, params: &Self::Params) -> Option<&dyn Transact<Self::Connection>> {
        None
    }

    /// `Some(self)` for an adapter that implements [`Replicate`].
    fn as_replicate(&self) -> Option<&dyn Replicate<Self::Connection>> {
        None
    }

    /// `Some(self)` for an adapter that implements [`Listen`].
    fn as_listen(&self) -> Option<&dyn Listen<Self::Connection>> {
        None
    }

    /// `Some(self)` for an adapter that implements [`Catalog`].
    fn as_catalog(&self) -> Option<&dyn Catalog<Self::Connection>> {
        None
    }
}

/// Reading from a target over a connection `C`.
///
/// The kind of an error decides what happens next:
///
/// | kind | promise by the adapter | the broker |
/// | --- | --- | --- |
/// | `Request`, `Authentication`, `Unsupported` | the exchange is over | keeps the connection, if [`Adapter::inspect`] agrees |
/// | `Connection` | the request took no effect | closes the connection and tries once more |
/// | `OutcomeUnknown` | none | closes the connection; tries once more if the caller said idempotent |
/// | any other | none | resets the connection |
///
/// A future that is dropped unfinished leaves the connection dirty.
pub trait Get<C>: Send + Sync {
    /// Sends `request` and writes what comes back to `reply`.
    fn get<'a>(
        &'a self,
        connection: &'a mut C,
        request: &'a mut Request,
        reply: &'a ReplyWriter,
    ) -> BoxFuture<'a, Result<(), BoxError>>;

    /// Whether each get takes the next messages off a queue. It then gives at most
    /// [`Request::batch_size`] of them, and waits [`Request::first_wait`] for the first, calling
    /// [`ReplyWriter::progress`] meanwhile. Outside a transaction it acknowledges them after
    /// [`ReplyWriter::drained`].
    ///
    /// `true` stands for [`Model::Messages`]. An adapter that declares that model need not implement
    /// this.
    fn is_queue(&self) -> bool {
        false
    }

    /// Whether this get may take away what it reads, as `LPOP` or `delete … returning` does. Flows
    /// then send it only in a transaction, and rehearsals not at all. A queue need not say so.
    fn consumes(&self, _request: &Request) -> bool {
        false
    }
}

/// Writing to a target over a connection `C`. Errors count as they do for [`Get`].
pub trait Put<C>: Send + Sync {
    /// Sends `request` with its [body](Request::take_body) and writes the answer to `reply`. An
    /// error from the body must be returned as it is, with nothing stored.
    fn put<'a>(
        &'a self,
        connection: &'a mut C,
        request: &'a mut Request,
        reply: &'a ReplyWriter,
    ) -> BoxFuture<'a, Result<(), BoxError>>;
}

/// What [`Adapter::inspect`] sees.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Condition {
    /// Fit for the next caller.
    Clean,
    /// Its requests are over, but nothing proves that they left the session as they found it. It is
    /// reset, unless the holder of a lease used it under [`Reset::Dirty`].
    Used,
    /// It must be reset first, whatever the settings.
    Dirty,
    /// It must be closed.
    Broken,
    /// Its server has turned out to take no writes. The pool retires all its connections, and
    /// tries that host last from now on.
    Demoted,
}

/// What [`Adapter::encryption`] says of a link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Encryption {
    /// Plain text.
    Off,
    /// Encrypted, but nothing has shown who is at the other end.
    Unverified,
    /// Encrypted, to a server whose certificate or host key has been verified.
    Verified,
}

/// What [`Adapter::session`] knows of the server's side of a connection.
#[derive(Clone, Debug)]
pub struct Session {
    pub(crate) key: String,
    pub(crate) in_doubt: bool,
}

impl Session {
    /// A session that is over when [`Adapter::disconnect`] returns. It is ended only if that takes
    /// long. `key` tells it from every other session that its server has had or will have.
    pub fn idle(key: impl Into<String>) -> Self {
        let (key, in_doubt) = (key.into(), false);
        Self { key, in_doubt }
    }

    /// A session that may outlive its socket, because a request is running or the link has failed.
    pub fn abandoned(key: impl Into<String>) -> Self {
        let (key, in_doubt) = (key.into(), true);
        Self { key, in_doubt }
    }

    /// What [`Adapter::end_session`] is given.
    pub fn key(&self) -> &str {
        &self.key
    }
}

/// What [`Adapter::parse`] is given.
pub struct Address<'a> {
    pub(crate) url: &'a str,
    pub(crate) parsed: &'a Url,
    pub(crate) options: &'a BTreeMap<String, String>,
    pub(crate) uses_environment: bool,
}

impl<'a> Address<'a> {
    /// The whole URL, with its scheme in lower case. The broker has already refused one that a
    /// raw `@`, `#`, `/` or `?` in the password makes ambiguous.
    pub fn url(&self) -> &'a str {
        self.url
    }

    /// The URL in its parts.
    pub fn parsed_url(&self) -> &'a Url {
        self.parsed
    }

    /// The value of one of the [`Adapter::PARAMETERS`] whose place is [`Place::Setting`].
    pub fn option(&self, name: &str) -> Option<&'a str> {
        self.options.get(name).map(String::as_str)
    }

    /// Whether the process's variables and its user's files may fill in what the URL leaves out.
    /// They may not after [`Resource::without_environment`](crate::Resource::without_environment).
    pub fn uses_environment(&self) -> bool {
        self.uses_environment
    }
}

partial_debug!(Address<'_>);

/// What [`Adapter::connect`] is given.
pub struct ConnectContext<'a, P> {
    pub(crate) params: &'a P,
    pub(crate) host: usize,
    pub(crate) password: Option<&'a SecretString>,
    pub(crate) reset: Reset,
    pub(crate) is_replica: bool,
    pub(crate) counter: &'a TransactionCounter,
    pub(crate) factories: &'a Factories,
}

impl<'a, P> ConnectContext<'a, P> {
    /// The pool's params.
    pub fn params(&self) -> &'a P {
        self.params
    }

    /// Which of the params' [hosts](Adapter::hosts) to connect to, counting from 0. Its name must
    /// be resolved anew.
    pub fn host(&self) -> usize {
        self.host
    }

    /// The password that the resource's [`Secret`](crate::Secret) gave just now. It takes the
    /// place of one in the URL.
    pub fn password(&self) -> Option<&'a str> {
        self.password.map(ExposeSecret::expose_secret)
    }

    /// The pool's `reset` setting.
    pub fn reset(&self) -> Reset {
        self.reset
    }

    /// Whether the pool is that of a [replica](crate::Resource::replica), whose server is meant to
    /// refuse writes.
    pub fn is_replica(&self) -> bool {
        self.is_replica
    }

    /// Where the connection may count its transactions.
    pub fn transaction_counter(&self) -> TransactionCounter {
        self.counter.clone()
    }

    /// The adapter's own state for this pool, made on first use. It is dropped with the pool, or
    /// when an update changes the params.
    pub fn factory<F: Default + Send + Sync + 'static>(&self) -> Arc<F> {
        self.factories.get()
    }
}

partial_debug!(ConnectContext<'_, P>: host);

/// What [`Adapter::enable`], [`Adapter::started`] and [`Adapter::disable`] are given.
pub struct ResourceContext<'a, P> {
    pub(crate) name: &'a str,
    pub(crate) params: &'a P,
    pub(crate) factories: &'a Factories,
}

impl<'a, P> ResourceContext<'a, P> {
    /// The resource's name.
    pub fn name(&self) -> &'a str {
        self.name
    }

    /// The params of its first URL.
    pub fn params(&self) -> &'a P {
        self.params
    }

    /// What [`ConnectContext::factory`] gives for that URL. A registry keeps it while the resource
    /// is disabled, and when it is renamed.
    pub fn factory<F: Default + Send + Sync + 'static>(&self) -> Arc<F> {
        self.factories.get()
    }
}

partial_debug!(ResourceContext<'_, P>: name);

/// One pool's factories, at most one of each Rust type.
#[derive(Default)]
pub(crate) struct Factories(Mutex<Vec<Arc<dyn Any + Send + Sync>>>);

impl Factories {
    fn get<F: Default + Send + Sync + 'static>(&self) -> Arc<F> {
        let mut made = lock(&self.0);
        let found = made.iter().find_map(|one| one.clone().downcast().ok());
        found.unwrap_or_else(|| {
            let factory = Arc::new(F::default());
            made.push(factory.clone());
            factory
        })
    }
}
