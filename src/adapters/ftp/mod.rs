//! A folder on an FTP server, with or without TLS.
//!
//! A get reads a file or lists a folder, and a put writes a file under a temporary name and renames
//! it.
//!
//! ```no_run
//! use tollgate::{Broker, Request, Resource, ftp::Ftp, secret};
//!
//! # async fn example() -> Result<(), tollgate::BoxError> {
//! let partner = Resource::new("ftpes://shop@ftp.example.com/orders")
//!     .password(secret::env("PARTNER_PASSWORD"));
//! let broker = Broker::builder().adapter(Ftp::default()).resource("partner", partner).start().await?;
//!
//! broker.put("partner", Request::new("2026/may.csv").body("id\n7\n")).await?;
//! let listing = broker.get("partner", "2026").await?.records().await?;
//! # Ok(()) }
//! ```

mod control;
mod data;
#[cfg(feature = "_fuzz")]
pub(super) mod fuzz;
mod listing;
mod login;
mod params;
mod permissions;
mod remote;
mod tickets;

use std::fmt;

pub use self::params::Params;
use self::remote::Remote;
use super::files::{Files, HasSession, Session};
use crate::adapter::{
    Address, Catalog, Condition, ConnectContext, Encryption, Get, Model, Parameter, Put, Server,
    Storage, Transact,
};
use crate::adapters::tls::Tls;
use crate::{Adapter, BoxError, Error, ErrorKind, Result};

/// Bounds what is kept of the commands of a long lease.
const LONGEST_SETUP: usize = 1000;

/// The adapter for `ftp://`, `ftpes://` and `ftps://` URLs.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Ftp {}

/// A control connection that is logged in, as a lease holds it.
pub struct Connection {
    session: Session<Remote>,
    /// A holder has sent a command of its own. FTP has no way to undo what that may have set.
    altered: bool,
    /// The first of those commands. They are its setup if it is then marked clean.
    sent: Vec<String>,
}

impl Connection {
    /// The server's absolute path of the folder that the URL names.
    pub fn root(&self) -> &str {
        &self.session.store.root
    }

    /// Sends one command that needs no data connection, such as `SITE CHMOD 640 /in/a.csv`, and
    /// gives the reply with its code. A reply of 400 or more is an error. The working folder is the
    /// [`root`](Self::root) at first, and the connection is closed when it is returned.
    ///
    /// # Cancel safety
    ///
    /// The command may have run. Its reply goes to nobody else.
    pub async fn command(&mut self, line: &str) -> Result<String> {
        self.altered = true;
        let remote = &mut self.session.store;
        (remote.return_to_root().await).map_err(|fault| fault.harmless("enter the root"))?;
        let reply = remote.control.run(line).await;
        if reply.is_ok() && self.sent.len() < LONGEST_SETUP {
            self.sent.push(line.to_owned());
        }
        Ok(reply
            .map_err(|fault| fault.decisive("run the command"))?
            .text)
    }
}

impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Connection").field(&self.root()).finish()
    }
}

impl HasSession for Connection {
    type Store = Remote;

    fn session(&mut self) -> &mut Session<Remote> {
        &mut self.session
    }
}

impl Adapter for Ftp {
    const NAME: &'static str = "ftp";
    const MODEL: Model = Model::Files(Storage::Remote);
    const SCHEMES: &'static [&'static str] = &["ftp", "ftpes", "ftps"];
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
        let params = context.params();
        let remote = login::open(params, context.password()).await?;
        Ok(Connection {
            session: Session::new(
                remote,
                params.rules.clone(),
                params.endpoint.location(&params.login, &params.root),
            ),
            altered: false,
            sent: Vec::new(),
        })
    }

    async fn ping(&self, connection: &mut Connection) -> Result<(), BoxError> {
        let reply = connection.session.store.control.run("NOOP").await;
        reply.map_err(|fault| fault.into_error(ErrorKind::Connection))?;
        Ok(())
    }

    async fn disconnect(&self, mut connection: Connection) {
        let _ = connection.session.roll_back().await;
        connection.session.store.control.close().await;
    }

    async fn reset(&self, connection: &mut Connection) -> Result<(), BoxError> {
        let remote = &mut connection.session.store;
        // A dropped handshake may have used up the session ticket that the next transfer needs.
        let lacks_ticket = remote.passive.is_secured() && remote.control.is_transferring();
        if connection.altered || remote.is_renaming || lacks_ticket {
            let message = "only a new connection is as good as new";
            return Err(Error::new(ErrorKind::Unsupported, message).into());
        }
        let caught_up = remote.control.catch_up().await;
        caught_up.map_err(|fault| fault.harmless("finish the last request"))?;
        Ok(connection.session.roll_back().await?)
    }

    async fn execute(&self, connection: &mut Connection, statement: &str) -> Result<(), BoxError> {
        Ok(connection.command(statement).await.map(drop)?)
    }

    fn mark_clean(&self, connection: &mut Connection) {
        if std::mem::take(&mut connection.altered) {
            connection.session.store.setup = std::mem::take(&mut connection.sent);
        }
    }

    fn inspect(&self, connection: &mut Connection) -> Condition {
        match connection.session.store.control.condition() {
            Condition::Clean if connection.altered || !connection.session.is_clean() => {
                Condition::Dirty
            }
            condition => condition,
        }
    }

    async fn server_version(
        &self,
        connection: &mut Connection,
    ) -> Result<Option<String>, BoxError> {
        Ok(Some(connection.session.store.banner.clone()).filter(|banner| !banner.is_empty()))
    }

    fn encryption(&self, params: &Params, _: &Connection) -> Option<Encryption> {
        Some(Tls::encryption(params.tls.as_ref()))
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
