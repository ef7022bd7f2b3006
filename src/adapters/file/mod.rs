//! A folder on this machine.
//!
//! A get reads a file or lists a folder, and a put writes a file. No path leaves the folder that
//! the URL names.
//!
//! ```
//! use tollgate::{Broker, Request, Resource, file::File};
//!
//! # #[tokio::main] async fn main() -> Result<(), tollgate::BoxError> {
//! # let folder = tempfile::tempdir()?;
//! # let url = format!("file:{}", folder.path().display());
//! let broker = Broker::builder()
//!     .adapter(File::default())
//!     .resource("reports", Resource::new(url)) // such as `file:///var/reports`
//!     .start()
//!     .await?;
//!
//! broker.put("reports", Request::new("2026/may.csv").body("id\n7\n")).await?;
//! assert_eq!(broker.get("reports", "2026/may.csv").await?.bytes().await?, b"id\n7\n");
//! assert_eq!(broker.get("reports", "2026").await?.records().await?.len(), 1);
//! # Ok(()) }
//! ```

mod disk;
mod params;
#[cfg(target_os = "linux")]
mod writers;

use std::fmt;
use std::path::Path;

use self::disk::Disk;
pub use self::params::Params;
use super::files::{Files, HasSession, Session};
use crate::adapter::{
    Address, Catalog, Condition, ConnectContext, Get, Model, Parameter, Put, Storage, Transact,
};
use crate::{Adapter, BoxError, Error, ErrorKind};

/// The adapter for `file:` URLs.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct File {}

/// A turn at the folder. It holds nothing open, so `max` only bounds the work done at once.
pub struct Connection(Session<Disk>);

impl Connection {
    /// The folder that the URL names, as an absolute path.
    pub fn root(&self) -> &Path {
        &self.0.store.root
    }
}

impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Connection").field(&self.root()).finish()
    }
}

impl HasSession for Connection {
    type Store = Disk;

    fn session(&mut self) -> &mut Session<Disk> {
        &mut self.0
    }
}

impl Adapter for File {
    const NAME: &'static str = "file";
    const MODEL: Model = Model::Files(Storage::Local);
    const PARAMETERS: &'static [Parameter] = params::PARAMETERS;

    type Params = Params;
    type Connection = Connection;

    fn parse(&self, address: &Address<'_>) -> Result<Params, BoxError> {
        Ok(Params::parse(address)?)
    }

    async fn connect(&self, context: &ConnectContext<'_, Params>) -> Result<Connection, BoxError> {
        let params = context.params();
        let disk = Disk::new(&params.root, params.sync);
        // Most likely the URL is wrong, which no caller should wait for.
        let found = tokio::fs::read_dir(&params.root).await;
        found.map(drop).map_err(|error| {
            let message = format!("cannot open the folder {}: {error}", params.root.display());
            Error::new(crate::open_files::kind_of(&error), message).with_source(error)
        })?;
        let root = tokio::fs::canonicalize(&params.root).await?;
        let location = root.display().to_string();
        Ok(Connection(Session::new(
            disk,
            params.rules.clone(),
            location,
        )))
    }

    async fn ping(&self, connection: &mut Connection) -> Result<(), BoxError> {
        let found = connection.0.store.in_root(|_| Ok(())).await;
        Ok(found.map_err(|fault| Error::new(ErrorKind::Connection, fault.to_string()))?)
    }

    async fn disconnect(&self, mut connection: Connection) {
        let _ = self.reset(&mut connection).await;
    }

    async fn reset(&self, connection: &mut Connection) -> Result<(), BoxError> {
        connection.0.store.catch_up().await;
        Ok(connection.0.roll_back().await?)
    }

    fn inspect(&self, connection: &mut Connection) -> Condition {
        match connection.0.is_clean() {
            true => Condition::Clean,
            false => Condition::Dirty,
        }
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
