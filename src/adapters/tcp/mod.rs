//! Messages over TCP or TLS, framed by a delimiter or by a length.
//!
//! A get sends a message and reads one in reply. A put sends messages.
//!
//! ```no_run
//! use tollgate::tcp::Tcp;
//! use tollgate::{Broker, Request, Resource};
//!
//! # async fn example() -> Result<(), tollgate::BoxError> {
//! let broker = Broker::builder()
//!     .adapter(Tcp::default())
//!     .resource("scale", Resource::new("tcp://scale.internal:4001?delimiter=crlf"))
//!     .resource("graphite", Resource::new("tls://graphite.internal:2003"))
//!     .start()
//!     .await?;
//!
//! let weight = broker.get("scale", "WEIGHT").await?.bytes().await?;
//! broker.put("graphite", Request::new("scale.weight {} -1").arg(weight)).await?;
//!
//! let mut lease = broker.pool::<Tcp>("scale").await?.lease().await?;
//! let first_line = lease.request(b"STATUS").await?;
//! let second_line = lease.receive().await?;
//! # Ok(()) }
//! ```

mod connection;
mod exchange;
mod framing;
#[cfg(feature = "_fuzz")]
pub(super) mod fuzz;
mod params;
mod wire;

pub use connection::Connection;
pub use params::Params;

use crate::adapter::{
    Address, Condition, ConnectContext, Encryption, Get, Model, Parameter, Put, Server, Service,
};
use crate::adapters::{dial, tls::Tls};
use crate::{Adapter, BoxError};

/// The adapter for `tcp://` and `tls://` URLs.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Tcp {}

impl Adapter for Tcp {
    const NAME: &'static str = "tcp";
    const MODEL: Model = Model::Service(Service::PLAIN.gets_with_arguments());
    const DELIVERY_METADATA: &'static [(&'static str, &'static str)] =
        &[(exchange::CONFIRM, "true")];
    const SCHEMES: &'static [&'static str] = &["tcp", "tls"];
    const PARAMETERS: &'static [Parameter] = params::PARAMETERS;

    type Params = Params;
    type Connection = Connection;

    fn parse(&self, address: &Address<'_>) -> Result<Params, BoxError> {
        Ok(Params::parse(address.parsed_url())?)
    }

    fn servers(&self, params: &Params) -> Vec<Server> {
        params.endpoint.servers()
    }

    async fn connect(&self, context: &ConnectContext<'_, Params>) -> Result<Connection, BoxError> {
        Ok(Connection::open(context).await?)
    }

    async fn ping(&self, connection: &mut Connection) -> Result<(), BoxError> {
        Ok(connection.ping().await?)
    }

    async fn disconnect(&self, connection: Connection) {
        dial::close(connection.wire.transport).await;
    }

    fn mark_clean(&self, connection: &mut Connection) {
        connection.mark_clean();
    }

    fn warning(&self, connection: &Connection) -> Option<String> {
        connection.warning()
    }

    async fn execute(&self, connection: &mut Connection, statement: &str) -> Result<(), BoxError> {
        Ok(connection.execute(statement.as_bytes()).await?)
    }

    fn inspect(&self, connection: &mut Connection) -> Condition {
        connection.condition()
    }

    fn encryption(&self, params: &Params, _: &Connection) -> Option<Encryption> {
        Some(Tls::encryption(params.tls.as_ref()))
    }

    fn as_get(&self) -> Option<&dyn Get<Connection>> {
        Some(self)
    }

    fn as_put(&self) -> Option<&dyn Put<Connection>> {
        Some(self)
    }
}
