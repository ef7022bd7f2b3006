//! A folder on an SSH server.
//!
//! A get reads a file or lists a folder, and a put writes a file. No path leaves the folder that
//! the URL names. The server's key must be in `known_hosts`, or pinned in the URL.
//!
//! ```no_run
//! use tollgate::{Broker, Request, Resource, sftp::Sftp};
//!
//! # async fn example() -> Result<(), tollgate::BoxError> {
//! let bank = Resource::new("sftp://acme@files.bank.example/~/upload?key=/etc/acme/id_ed25519");
//! let broker = Broker::builder()
//!     .adapter(Sftp::default())
//!     .resource("bank", bank.max(2))
//!     .start()
//!     .await?;
//!
//! broker.put("bank", Request::new("payments.csv").body("id\n7\n")).await?;
//! let receipts = broker.get("bank", "receipts").await?.records().await?;
//!
//! let mut lease = broker.pool::<Sftp>("bank").await?.lease().await?;
//! let old = format!("{}/2019", lease.root());
//! lease.client().await?.remove_dir(old).await?;
//! # Ok(()) }
//! ```

mod connection;
#[cfg(feature = "_fuzz")]
pub(super) mod fuzz;
mod in_place;
mod link;
mod listing;
mod login;
mod packet;
mod params;
mod remote;
mod renaming;
mod transfer;
mod trust;
mod wire;

/// The driver, in the version whose client [`Connection::client`] lends.
pub use russh_sftp;

pub use self::connection::Connection;
pub use self::params::Params;
use super::files::Files;
use crate::adapter::{
    Address, Catalog, Condition, ConnectContext, Encryption, Get, Model, Parameter, Put, Server,
    Storage, Transact,
};
use crate::{Adapter, BoxError};

/// The adapter for `sftp://` URLs.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Sftp {}

impl Adapter for Sftp {
    const NAME: &'static str = "sftp";
    const MODEL: Model = Model::Files(Storage::Remote);
    const PARAMETERS: &'static [Parameter] = params::PARAMETERS;

    type Params = Params;
    type Connection = Connection;

    fn parse(&self, address: &Address<'_>) -> Result<Params, BoxError> {
        Ok(Params::parse(address)?)
    }

    fn servers(&self, params: &Params) -> Vec<Server> {
        params.endpoint.servers()
    }

    async fn connect(&self, context: &ConnectContext<'_, Params>) -> Result<Connection, BoxError> {
        Ok(Connection::open(context.params(), context.password()).await?)
    }

    async fn ping(&self, connection: &mut Connection) -> Result<(), BoxError> {
        Ok(connection.ping().await?)
    }

    async fn disconnect(&self, connection: Connection) {
        connection.close().await;
    }

    async fn reset(&self, connection: &mut Connection) -> Result<(), BoxError> {
        Ok(connection.reset().await?)
    }

    fn inspect(&self, connection: &mut Connection) -> Condition {
        connection.condition()
    }

    async fn server_version(&self, on: &mut Connection) -> Result<Option<String>, BoxError> {
        Ok(on.link.software.clone())
    }

    fn encryption(&self, _: &Params, _: &Connection) -> Option<Encryption> {
        Some(Encryption::Verified)
    }

    fn as_get(&self) -> Option<&dyn Get<Connection>> {
        Some(&Files)
    }

    fn as_put(&self) -> Option<&dyn Put<Connection>> {
        Some(&Files)
    }

    fn as_transact(&self, _: &Params) -> Option<&dyn Transact<Connection>> {
        Some(&Files)
    }

    fn as_catalog(&self) -> Option<&dyn Catalog<Connection>> {
        Some(&Files)
    }
}
