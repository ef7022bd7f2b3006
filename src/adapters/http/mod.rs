//! HTTP/1.1, with or without TLS.
//!
//! A get is a `GET` of a path under the URL's own, and a put is a `POST`. A lease sends the
//! requests of the [`http`] crate.
//!
//! ```no_run
//! use tollgate::http::{Http, http};
//! use tollgate::{Broker, Record, Request, Resource};
//!
//! # async fn example() -> Result<(), tollgate::BoxError> {
//! let broker = Broker::builder()
//!     .adapter(Http::default())
//!     .resource("shop", Resource::new("https://shop.internal/api").max(16))
//!     .start()
//!     .await?;
//!
//! let bolt = Record::new().with("name", "bolt");
//! broker.put("shop", Request::new("items").body(bolt)).await?;
//! let found = broker.get("shop", Request::new("items/{}").arg("bolt")).await?;
//! let records = found.records().await?;
//!
//! let mut lease = broker.pool::<Http>("shop").await?.lease().await?;
//! let response = lease.send(http::Request::delete("/items/bolt").body("")?).await?;
//! assert!(response.status().is_success());
//! # Ok(()) }
//! ```

mod call;
mod connection;
mod exchange;
#[cfg(feature = "_fuzz")]
pub(super) mod fuzz;
mod gzip;
mod headers;
mod link;
mod pages;
mod params;
mod path;
mod reply;
mod status;
mod upload;

pub use connection::Connection;
/// The requests and responses, in the version that a [`Connection`] takes and gives.
pub use http;
pub use params::Params;

use crate::adapter::{
    Address, Condition, ConnectContext, Encryption, Get, Model, Parameter, Put, Server, Service,
    UrlForm,
};
use crate::adapters::tls::Tls;
use crate::{Adapter, BoxError, Error, ErrorKind};

/// The adapter for `http://` and `https://` URLs.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Http {}

impl Adapter for Http {
    const NAME: &'static str = "http";
    const MODEL: Model = Model::Service(Service::PLAIN.streams());
    const DELIVERY_METADATA: &'static [(&'static str, &'static str)] =
        &[("Idempotency-Key", "{id}")];
    const SCHEMES: &'static [&'static str] = &["http", "https"];
    const URL_FORMS: &'static [UrlForm] = &[UrlForm::LonePassword];
    const PARAMETERS: &'static [Parameter] = params::PARAMETERS;

    type Params = Params;
    type Connection = Connection;

    fn parse(&self, address: &Address<'_>) -> Result<Params, BoxError> {
        Ok(Params::parse(address)?)
    }

    fn servers(&self, params: &Params) -> Vec<Server> {
        params.0.endpoint.servers()
    }

    async fn connect(&self, context: &ConnectContext<'_, Params>) -> Result<Connection, BoxError> {
        Ok(Connection::open(context).await?)
    }

    async fn ping(&self, connection: &mut Connection) -> Result<(), BoxError> {
        Ok(connection.ping().await?)
    }

    async fn disconnect(&self, connection: Connection) {
        connection.link.close().await;
    }

    /// HTTP has no way to cancel a request or to end a login but to close the connection.
    async fn reset(&self, connection: &mut Connection) -> Result<(), BoxError> {
        if connection.has_callers_login {
            let cause = "a caller has logged in on the connection";
            return Err(Error::new(ErrorKind::Unsupported, cause).into());
        }
        Ok(connection.link.ensure_idle()?)
    }

    fn mark_clean(&self, connection: &mut Connection) {
        connection.has_callers_login = false;
    }

    fn inspect(&self, connection: &mut Connection) -> Condition {
        match connection.link.condition() {
            Condition::Clean if connection.has_callers_login => Condition::Dirty,
            condition => condition,
        }
    }

    async fn server_version(
        &self,
        connection: &mut Connection,
    ) -> Result<Option<String>, BoxError> {
        Ok(connection.server().await?)
    }

    fn encryption(&self, params: &Params, _: &Connection) -> Option<Encryption> {
        Some(Tls::encryption(params.0.tls.as_ref()))
    }

    fn as_get(&self) -> Option<&dyn Get<Connection>> {
        Some(self)
    }

    fn as_put(&self) -> Option<&dyn Put<Connection>> {
        Some(self)
    }
}
