//! `tollgate serve`: the HTTP API and the console over a registry.

mod app;
mod caller;
mod console;
mod databases;
mod flows;
mod holders;
mod input;
mod latency;
mod listen;
mod openapi;
mod options;
mod policy;
mod problem;
mod receipt;
mod redactor;
mod reply;
mod routes;
mod scopes;
#[cfg(test)]
mod tests;
mod tokens;
#[cfg_attr(not(unix), path = "upgrade/elsewhere.rs")]
mod upgrade;

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use secrecy::SecretString;
use tokio::time::{Instant, timeout_at};

use self::app::App;
pub use self::input::LARGEST_CALL_MIB;
#[cfg(feature = "_fuzz")]
pub(crate) use self::input::fuzz;
use self::listen::{Listener, OVERLAP, Site, Tls};
pub use self::options::Options;
pub use self::reply::envelope;
use self::upgrade::Sockets;
use crate::config::listener;
use crate::registry::Registry;
use crate::sockets::Identity;
use crate::{Error, ErrorKind, Result};

/// How long the connections get to close.
const CLOSING: Duration = Duration::from_secs(5);

/// What is left of that after a drain's deadline, for cancelling the requests that were cut short.
const CANCELLING: Duration = Duration::from_millis(250);

/// How long replies that are complete get to leave after that deadline.
const LAST_REPLIES: Duration = Duration::from_millis(50);

/// A server that is listening.
pub struct Server {
    app: Arc<App>,
    api: Listener,
    metrics: Option<Listener>,
    /// The PostgreSQL listener, and its address as the settings have it.
    databases: Option<(crate::listen::Listener, String)>,
    tls: Option<Tls>,
    sockets: Sockets,
}

impl Server {
    /// Also gives the first admin token, if it had to make one.
    pub async fn start(options: Options, key_file: &Path) -> Result<(Self, Option<SecretString>)> {
        // First what fails most often, so that a wrong flag leaves no store behind.
        let identity = certificate(&options)?;
        let tls = identity
            .as_ref()
            .map(|identity| Tls::new(acceptor(identity).into()));
        let (flows, mut sockets) = (flows::read_first(&options)?, Sockets::new()?);
        let api = sockets.listen(&options.listen).await?;
        let metrics = match &options.metrics_listen {
            Some(address) => Some(sockets.listen(address).await?),
            None => None,
        };
        let databases = match read_listener(&options)? {
            Some(settings) => Some((sockets.listen(&settings.listen).await?, settings)),
            None => None,
        };
        let mut registry =
            Registry::builder(&options.data, key_file).reader(options.reader.clone());
        if let Some(file) = &options.file {
            registry = registry.settings_file(file);
        }
        let (recorder, registry) = (crate::prometheus::recorder()?, registry.start().await?);
        let started = async {
            let app = Arc::new(App::new(options, recorder, registry.clone()).await?);
            let first_token = app.tokens.provide_admin().await?;
            app.flows.inherit(&flows, &sockets.finished_flows());
            app.flows
                .replace(async { Ok(flows) }, async { Ok(()) })
                .await?;
            sockets.take_over(&app.peers).await;
            let patience = app.options.client_timeout;
            let listen = |socket, router, peers| {
                Listener::start(
                    socket,
                    Site {
                        router,
                        tls: tls.clone(),
                        patience,
                        peers,
                    },
                )
            };
            let databases = databases.map(|(socket, settings)| {
                let site = crate::listen::Site {
                    limits: settings.limits,
                    tls: identity.as_ref().map(Into::into),
                };
                let users = databases::Users(app.clone());
                crate::listen::Listener::start(socket, site, users)
                    .map(|one| (one, settings.listen))
            });
            let server = Self {
                databases: databases.transpose()?,
                api: listen(api, routes::api(&app), app.peers.clone())?,
                metrics: metrics
                    .map(|socket| listen(socket, routes::metrics(&app), Arc::default()))
                    .transpose()?,
                app,
                tls,
                sockets,
            };
            Ok((server, first_token))
        };
        let started = started.await;
        if started.is_err() {
            // Or a floor in a shared budget would stay taken.
            let _ = registry.shutdown(CLOSING).await;
        }
        started
    }

    /// That of the API and the console.
    pub fn address(&self) -> SocketAddr {
        self.api.address
    }

    /// That of `/metrics`, if it has one of its own.
    pub fn metrics_address(&self) -> Option<SocketAddr> {
        self.metrics.as_ref().map(|listener| listener.address)
    }

    /// That of the PostgreSQL listener, if the settings have one.
    pub fn listener_address(&self) -> Option<SocketAddr> {
        self.databases
            .as_ref()
            .map(|(listener, _)| listener.address)
    }

    /// The settings file's `[listener]`, unless that would need another socket.
    fn same_listener(&self) -> Result<Option<listener::Listener>> {
        let (now, present) = (read_listener(&self.app.options)?, self.databases.as_ref());
        match now.as_ref().map(|one| &one.listen) == present.map(|(_, address)| address) {
            true => Ok(now),
            false => Err(Error::new(
                ErrorKind::Settings,
                "[listener] is added, removed or moved only at a restart",
            )),
        }
    }

    fn listeners(&self) -> impl Iterator<Item = &Listener> {
        self.metrics.iter().chain([&self.api])
    }

    /// Reads the certificate and the settings file again. A fault in one does not hold up the other.
    pub fn reload(&self) -> impl Future<Output = Result<()>> + use<> {
        let (app, tls, settings) = (self.app.clone(), self.tls.clone(), self.same_listener());
        let control = self
            .databases
            .as_ref()
            .map(|(listener, _)| listener.control.clone());
        async move {
            let renewed = certificate(&app.options).map(|new| {
                let Some((tls, new)) = tls.as_ref().zip(new) else {
                    return;
                };
                *tls.write() = acceptor(&new);
                control
                    .iter()
                    .for_each(|one| one.change(|site| site.tls = Some((&new).into())));
            });
            let reload = async {
                let settings = settings?;
                let flows = app.flows.read_again(&app.options);
                let outcome = app.flows.replace(flows, app.registry.reload()).await;
                if let (Some(control), Some(settings), Ok(())) = (&control, settings, &outcome) {
                    control.change(|site| site.limits = settings.limits);
                }
                outcome
            };
            let outcome = match app.options.file.is_some() || tls.is_none() {
                true => reload.await,
                false => Ok(()),
            };
            let outcome = match (renewed, outcome) {
                (Err(one), Err(other)) => Err(Error::new(one.kind(), format!("{one}\n{other}"))),
                (renewed, outcome) => renewed.and(outcome),
            };
            let failed = f64::from(u8::from(outcome.is_err()));
            metrics::gauge!("tollgate_reload_failed").set(failed);
            outcome
        }
    }

    /// Resolves, with the cause, once the broker takes no callers. Before a drain, it has died.
    pub async fn stopped(&self) -> Error {
        self.app.core().stopped().await
    }

    /// Refuses new work, gives the calls under way, the open scopes and the flows `patience` to
    /// end, and closes the connections. Says how many of those it had to cut short.
    pub async fn drain(self, patience: Duration) -> usize {
        let deadline = Instant::now() + patience;
        let left = || deadline.saturating_duration_since(Instant::now());
        let work = &self.app.work;
        drop(self.sockets);
        if self.api.is_retired() {
            // Until then its clients may still send new work, and none of it is refused.
            let _ = timeout_at(deadline, tokio::time::sleep(OVERLAP + LAST_REPLIES)).await;
        }
        work.close();
        self.app.flows.stop();
        let sessions = async {
            match self.databases {
                Some((listener, _)) => listener.drain(deadline).await,
                None => 0,
            }
        };
        let (sessions, _) = tokio::join!(sessions, timeout_at(deadline, work.wait()));
        let cut = work.len() + sessions;
        self.api.stop(left().max(LAST_REPLIES)).await;
        self.app.scopes.end_all();
        let closing = left().clamp(CANCELLING, CLOSING);
        if self.app.registry.shutdown(closing).await.is_err() {
            tollgate_actors::log!(warn, "some connections did not close in time");
        }
        cut
    }
}

fn certificate(options: &Options) -> Result<Option<Identity>> {
    Identity::read(options.tls_cert.as_deref(), options.tls_key.as_deref())
}

fn acceptor(identity: &Identity) -> tokio_rustls::TlsAcceptor {
    Arc::new(identity.config.clone()).into()
}

fn read_listener(options: &Options) -> Result<Option<listener::Listener>> {
    let config = options.reader.read_or_empty(options.file.as_deref())?;
    Ok(config.listener().cloned())
}
