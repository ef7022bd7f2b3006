//! RabbitMQ, and other servers that speak AMQP 0-9-1 with publisher confirms.
//!
//! A get takes messages off a queue. A put publishes to a queue or, with a routing key as its
//! argument, to an exchange. A lease declares queues and gives a channel of the [`lapin`] crate.
//!
//! ```no_run
//! use tollgate::amqp::Amqp;
//! use tollgate::{Broker, Record, Request, Resource};
//!
//! # async fn example() -> Result<(), tollgate::BoxError> {
//! let broker = Broker::builder()
//!     .adapter(Amqp::default())
//!     .resource("jobs", Resource::new("amqps://app@mq.internal/shop"))
//!     .start()
//!     .await?;
//!
//! let pool = broker.pool::<Amqp>("jobs").await?;
//! pool.lease().await?.declare_queue("pending").await?;
//!
//! broker.put("jobs", Request::new("pending").body(Record::new().with("id", 7))).await?;
//! let jobs = broker.get("jobs", Request::new("pending").batch(100)).await?.records().await?;
//! # Ok(()) }
//! ```

mod connection;
mod exchange;
mod exclusive;
mod failure;
mod fetch_limit;
mod link;
mod login;
mod meta;
mod outbox;
mod params;
mod publisher;
mod queues;
mod receiver;

pub use connection::Connection;
/// The driver, in the version whose channel a [`Connection`] gives.
pub use lapin;
pub use params::Params;

use crate::adapter::{
    Address, Condition, ConnectContext, Encryption, Get, Model, Parameter, Put, Queue, Server,
    Transact, Versions,
};
use crate::adapters::tls::Tls;
use crate::{Adapter, BoxError, ErrorKind};

/// The adapter for `amqp://` and `amqps://` URLs.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Amqp {}

impl Adapter for Amqp {
    const NAME: &'static str = "amqp";
    const MODEL: Model = Model::Messages(Queue::Transactional);
    const DELIVERY_METADATA: &'static [(&'static str, &'static str)] = &[("message_id", "{id}")];
    const SCHEMES: &'static [&'static str] = &["amqp", "amqps"];
    const PARAMETERS: &'static [Parameter] = params::PARAMETERS;
    const VERSIONS: &'static [Versions] = &[Versions::new("RabbitMQ", "3.10", "4")];

    type Params = Params;
    type Connection = Connection;

    fn parse(&self, address: &Address<'_>) -> Result<Params, BoxError> {
        Ok(Params::parse(address)?)
    }

    fn servers(&self, params: &Params) -> Vec<Server> {
        params.endpoint.servers()
    }

    async fn connect(&self, context: &ConnectContext<'_, Params>) -> Result<Connection, BoxError> {
        Ok(Connection::open(context).await?)
    }

    async fn ping(&self, connection: &mut Connection) -> Result<(), BoxError> {
        Ok(connection.receiver.ping(&connection.client).await?)
    }

    async fn disconnect(&self, connection: Connection) {
        connection.close().await;
    }

    async fn reset(&self, connection: &mut Connection) -> Result<(), BoxError> {
        Ok(connection.reset().await?)
    }

    fn mark_clean(&self, connection: &mut Connection) {
        connection.mark_clean();
    }

    #[inline]
    fn inspect(&self, connection: &mut Connection) -> Condition {
        connection.condition()
    }

    fn classify(&self, error: &(dyn std::error::Error + 'static)) -> Option<ErrorKind> {
        let refusal = error.downcast_ref().is_some_and(failure::is_refusal);
        refusal.then_some(ErrorKind::Request)
    }

    async fn server_version(
        &self,
        connection: &mut Connection,
    ) -> Result<Option<String>, BoxError> {
        Ok(connection.version.clone())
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

    fn as_transact(&self, _: &Params) -> Option<&dyn Transact<Connection>> {
        Some(self)
    }
}
