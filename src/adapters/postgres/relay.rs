//! What the listener takes from the adapter: the protocol's parts, and a session to pass a client's
//! messages through.

pub(crate) use super::clean::Digest;
pub(crate) use super::link::binding::server_end_point;
pub(crate) use super::link::frame::{
    HEADER, field, is_fatal, put, release, size, split_message, split_name,
};
pub(crate) use super::link::relay::{Relay, WINDOW};
pub(crate) use super::link::session::Reports;
pub(crate) use super::link::socket::Stream;
pub(crate) use super::tokens::{span, tokens};
use super::{Connection, passfile};
use crate::adapter::Url;
use crate::adapters::bad_setting;
pub(crate) use crate::adapters::sql::Quoted;
use crate::{Error, ErrorKind, Result};

impl Connection {
    /// Until [`dismiss_client`](Self::dismiss_client), only the [`relay`](Self::relay) can make requests,
    /// and it must make one. Says whether the session has these `settings` already.
    pub(crate) async fn admit_client(&mut self, settings: Option<Digest>) -> Result<bool> {
        if self.cache.pooler {
            let message = "its server is a pooler in transaction mode, which keeps no session; \
                point it at PostgreSQL itself";
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        loop {
            if let Some(has_settings) = self.link.admit_client(settings, self.cache.capacity()) {
                return Ok(has_settings);
            }
            if self.link.has_broken_session() {
                return Err(Error::new(ErrorKind::Connection, "the connection failed"));
            }
            let settled = Box::pin(self.check_connection()).await;
            settled.map_err(|error| self.failure(error))?;
        }
    }

    pub(crate) fn relay(&self) -> Relay<'_> {
        self.link.relay()
    }

    /// Asks the server to cancel what is running, and waits until it has taken the request.
    pub(crate) fn cancel(&self) -> impl Future<Output = Result<()>> + use<> {
        let backend = self.link.canceller.backend.clone();
        async move { backend.cancel().await }
    }

    /// The connection is closed at its return unless it is `between_requests`.
    pub(crate) fn dismiss_client(&self, between_requests: bool) {
        self.link.dismiss_client(between_requests);
    }
}

/// Who a URL logs in as, with what the environment adds.
pub(crate) struct Login {
    pub(crate) user: String,
    /// Or why there is none.
    pub(crate) password: Result<Vec<u8>, String>,
    pub(crate) database: String,
}

impl Login {
    pub(crate) async fn of(url: &Url) -> Result<Self> {
        let params = super::url::parse(url, true)?;
        let user = params.user.clone().or_else(|| whoami::username().ok());
        let user = user.ok_or_else(|| bad_setting("the URL needs a user"))?;
        let password = match (&params.password, params.hosts()?.first()) {
            (None, Some(host)) => passfile::password(&params, host).await,
            (password, _) => Ok(password.clone().unwrap_or_default()),
        };
        Ok(Self {
            database: params.dbname.clone().unwrap_or_else(|| user.clone()),
            user,
            password,
        })
    }
}
