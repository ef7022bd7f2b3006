//! The TLS 1.3 session tickets that data connections need.
//!
//! A ticket serves once. ProFTPD gives two at the login and none for an upload, and refuses a data
//! connection without one. Only another login brings more.

use std::sync::Arc;

use rustls::client::{ClientSessionMemoryCache, ClientSessionStore, Resumption};
use rustls::pki_types::ServerName;
use secrecy::{ExposeSecret, SecretString};

use super::Params;
use super::remote::Remote;
use crate::adapters::files::Fault;

pub(super) struct Tickets {
    cache: Arc<ClientSessionMemoryCache>,
    params: Params,
    password: Option<SecretString>,
    /// Whether the server gave any at the login.
    are_given: bool,
}

impl Tickets {
    pub(super) fn new(params: &Params, password: Option<&str>) -> Self {
        Self {
            cache: Arc::new(ClientSessionMemoryCache::new(32)),
            params: params.clone(),
            password: password.map(SecretString::from),
            are_given: false,
        }
    }

    pub(super) fn resumption(&self) -> Resumption {
        Resumption::store(self.cache.clone())
    }

    pub(super) fn note_login(&mut self) {
        self.are_given = self.has_one();
    }

    fn has_one(&self) -> bool {
        let Ok(server) = ServerName::try_from(self.params.endpoint.host.clone()) else {
            return false;
        };
        let ticket = self.cache.take_tls13_ticket(&server);
        (ticket.map(|ticket| self.cache.insert_tls13_ticket(server, ticket))).is_some()
    }
}

impl Remote {
    /// Comes before each transfer. A scope's work is in files, which outlast a login.
    pub(super) async fn renew_tickets(&mut self) -> Result<(), Fault> {
        let is_spent = |tickets: &&Tickets| tickets.are_given && !tickets.has_one();
        let Some(tickets) = self.tickets.as_ref().filter(is_spent) else {
            return Ok(());
        };
        // First, since the server may allow only one login.
        self.control.close().await;
        let password = tickets.password.as_ref().map(ExposeSecret::expose_secret);
        let fresh = Box::pin(super::login::open(&tickets.params, password)).await;
        let mut fresh = fresh.map_err(Fault::Down)?;
        for line in &self.setup {
            let ran = fresh.control.run(line).await;
            ran.map_err(|fault| Fault::down(format!("the new login was not set up: {fault}")))?;
        }
        fresh.setup = std::mem::take(&mut self.setup);
        *self = fresh;
        Ok(())
    }
}
