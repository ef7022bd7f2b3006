//! Redis, and servers that speak its protocol.
//!
//! A lease takes the commands and pipelines of the [`redis`] crate. A get or put takes a command
//! as `redis-cli` does.
//!
//! ```no_run
//! use tollgate::redis::Redis;
//! use tollgate::redis::redis::{self, AsyncCommands};
//! use tollgate::{Broker, Request, Resource};
//!
//! # async fn example() -> Result<(), tollgate::BoxError> {
//! let broker = Broker::builder()
//!     .adapter(Redis::default())
//!     .resource("cache", Resource::new("rediss://cache.internal/2").max(16))
//!     .start()
//!     .await?;
//!
//! broker.put("cache", Request::new("SET").arg("greeting").body("hello")).await?;
//! let greeting = broker.get("cache", "GET greeting").await?.bytes().await?;
//!
//! let mut lease = broker.pool::<Redis>("cache").await?.lease().await?;
//! let visits: i64 = lease.incr("visits", 1).await?;
//! let size: u64 = redis::cmd("DBSIZE").query_async(&mut *lease).await?;
//! # Ok(()) }
//! ```

mod cluster;
mod command;
mod connection;
mod error;
mod exchange;
mod flows;
#[cfg(feature = "_fuzz")]
pub(super) mod fuzz;
mod identity;
mod large;
mod line;
mod listen;
mod login;
mod parameters;
mod params;
mod pipeline;
mod replication;
mod reply;
mod resp;
mod sentinel;
mod session;
mod shared;
mod stateless;
mod transport;
mod tree;
mod url;
mod wire;

pub use connection::Connection;
pub use params::Params;
/// The driver, in the version whose commands a [`Connection`] takes.
pub use redis;

use crate::adapter::{
    Address, BoxFuture, Condition, ConnectContext, Encryption, Get, Listen, Model, Parameter, Put,
    Replicate, Server, Session, Share, UrlForm, Versions,
};
use crate::adapters::tls::Tls;
use crate::{Adapter, BoxError, ErrorKind};

/// The adapter for `redis://`, `rediss://`, `redis+sentinel://` and `unix://` URLs.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Redis {}

impl Adapter for Redis {
    const NAME: &'static str = "redis";
    const MODEL: Model = Model::Keys(&flows::Keys);
    const SCHEMES: &'static [&'static str] = &[
        "redis",
        "rediss",
        "redis+sentinel",
        "rediss+sentinel",
        "redis+unix",
        "unix",
        "valkey",
        "valkeys",
        "valkey+unix",
    ];
    const URL_FORMS: &'static [UrlForm] = &[UrlForm::LonePassword];
    const PARAMETERS: &'static [Parameter] = parameters::ALL;
    const VERSIONS: &'static [Versions] = &[
        Versions::new("Redis", "6.2", "8"),
        Versions::new("Valkey", "7.2", "9"),
    ];

    type Params = Params;
    type Connection = Connection;

    fn parse(&self, address: &Address<'_>) -> Result<Params, BoxError> {
        let mut params = url::parse(address.parsed_url())?;
        // Its owner may be kept to certain hosts, and a node can name any.
        if !address.uses_environment() {
            params.cluster.get_or_insert(false);
        }
        Ok(params)
    }

    fn servers(&self, params: &Params) -> Vec<Server> {
        match &params.server {
            params::Server::Tcp(endpoint, _) => endpoint.servers(),
            params::Server::Unix(_) => vec![Server::Socket],
            params::Server::Watched(sentinels) => {
                let named = sentinels.endpoints.iter().flat_map(|one| one.servers());
                named.chain([Server::Discovered]).collect()
            }
        }
    }

    async fn connect(&self, context: &ConnectContext<'_, Params>) -> Result<Connection, BoxError> {
        Ok(Connection::open(context).await?)
    }

    async fn ping(&self, connection: &mut Connection) -> Result<(), BoxError> {
        for (_, link) in connection
            .cluster
            .iter_mut()
            .flat_map(|cluster| &mut cluster.others)
        {
            login::ping(&mut link.wire)
                .await
                .unwrap_or_else(|_| link.wire.mark_broken());
        }
        Ok(login::ping(&mut connection.wire).await?)
    }

    async fn disconnect(&self, connection: Connection) {
        // That also cancels a blocked command.
        let others = connection
            .cluster
            .into_iter()
            .flat_map(|cluster| cluster.others);
        let wires = others.map(|(_, link)| link.wire).chain([connection.wire]);
        futures_util::future::join_all(wires.map(wire::Wire::close)).await;
    }

    fn interrupt(&self, connection: &mut Connection) -> Option<BoxFuture<'static, ()>> {
        let line = connection.wire.holder.get_or_insert_default().clone();
        Some(Box::pin(async move {
            line.cut("its lease is past its deadline")
        }))
    }

    fn session(&self, connection: &mut Connection) -> Option<Session> {
        // A control connection would reach another server.
        let is_reachable = connection.cluster.is_none() && !connection.wire.is_retired();
        let key = connection.identity.key().filter(|_| is_reachable)?;
        Some(match connection.wire.condition() {
            Condition::Clean => Session::idle(key),
            _ => Session::abandoned(key),
        })
    }

    async fn end_session(&self, control: &mut Connection, key: &str) -> Result<bool, BoxError> {
        if let Some(id) = control.identity.id_on_same_server(key)? {
            // The server has closed that client by the time it answers.
            let mut kill = redis::cmd("CLIENT");
            let killed = kill.arg("KILL").arg("ID").arg(id).exec_async(control).await;
            killed.map_err(error::from_driver)?;
        }
        Ok(true)
    }

    async fn reset(&self, connection: &mut Connection) -> Result<(), BoxError> {
        Ok(connection.reset().await?)
    }

    async fn execute(&self, connection: &mut Connection, statement: &str) -> Result<(), BoxError> {
        let command = command::parse(statement)?;
        let done = command.exec_async(connection).await;
        Ok(done.map_err(error::from_driver)?)
    }

    fn mark_clean(&self, connection: &mut Connection) {
        connection.session.accept_changes();
    }

    #[inline]
    fn inspect(&self, connection: &mut Connection) -> Condition {
        match connection.wire.condition() {
            _ if connection.demotion.is_demoted() || connection.wire.is_retired() => {
                Condition::Demoted
            }
            Condition::Clean if connection.cluster.as_mut().is_some_and(|one| !one.tidy()) => {
                Condition::Dirty
            }
            Condition::Clean => connection.session.condition(),
            condition => condition,
        }
    }

    fn session_id(&self, connection: &Connection) -> Option<String> {
        connection.identity.id.map(|id| id.to_string())
    }

    fn classify(&self, error: &(dyn std::error::Error + 'static)) -> Option<ErrorKind> {
        error.downcast_ref().map(error::kind)
    }

    async fn server_version(
        &self,
        connection: &mut Connection,
    ) -> Result<Option<String>, BoxError> {
        if connection.identity.is_behind_strict_proxy {
            return Ok(None);
        }
        let mut info = redis::cmd("INFO");
        let info: String = match info.arg("server").query_async(connection).await {
            Ok(info) => info,
            // An ACL may withhold `INFO`, and a proxy may lack it.
            Err(error) if error::kind(&error) == ErrorKind::Request => return Ok(None),
            Err(error) => return Err(error::from_driver(error).into()),
        };
        // Valkey also reports the version of Redis that it stands in for.
        let fields = [("Valkey", "valkey_version:"), ("Redis", "redis_version:")];
        Ok(fields.into_iter().find_map(|(name, field)| {
            let version = info.lines().find_map(|line| line.strip_prefix(field))?;
            Some(format!("{name} {version}"))
        }))
    }

    fn encryption(&self, params: &Params, _: &Connection) -> Option<Encryption> {
        Some(Tls::encryption(params.tls.as_ref().map(|(tls, _)| tls)))
    }

    fn check_shared(request: &crate::Request) -> Result<(), BoxError> {
        shared::check(request.what())
    }

    fn as_get(&self) -> Option<&dyn Get<Connection>> {
        Some(self)
    }

    fn as_share(&self) -> Option<&dyn Share<Connection>> {
        Some(self)
    }

    fn as_replicate(&self) -> Option<&dyn Replicate<Connection>> {
        Some(self)
    }

    fn as_listen(&self) -> Option<&dyn Listen<Connection>> {
        Some(self)
    }

    fn as_put(&self) -> Option<&dyn Put<Connection>> {
        Some(self)
    }
}
