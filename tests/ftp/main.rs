//! The FTP adapter against pyftpdlib. The tests shared with the other file types run over TLS.

mod conformance;
mod connecting;
mod daemons;
mod dialects;
mod faults;
#[path = "../files/mod.rs"]
mod files;
#[path = "../files/kit.rs"]
mod kit;

use std::path::Path;

use tollgate::Resource;
use tollgate::ftp::Ftp as Type;
use tollgate_test_support::ftp::FtpServer;
use tollgate_test_support::{Authority, Relay};

use crate::files::{Rig, broker};

/// A server with its folder.
pub struct Site {
    server: FtpServer,
    /// Carries the control connections. Data connections go straight to the server.
    relay: Relay,
    authority: Option<Authority>,
    scheme: &'static str,
}

impl Site {
    const LINE_BREAKS: bool = false;

    async fn start() -> Self {
        Self::new("ftpes", &[]).await
    }

    async fn new(scheme: &'static str, arguments: &[&str]) -> Self {
        let authority = (scheme != "ftp").then(Authority::new);
        let implicit: &[&str] = if scheme == "ftps" {
            &["--implicit"]
        } else {
            &[]
        };
        let server = match &authority {
            Some(authority) => FtpServer::with_tls(
                &authority.server(&["127.0.0.1"]),
                &[arguments, implicit].concat(),
            ),
            None => FtpServer::start(arguments),
        };
        let relay = Relay::start(server.port()).await;
        Self {
            server,
            relay,
            authority,
            scheme,
        }
    }

    fn root(&self) -> &Path {
        self.server.root()
    }

    fn url(&self, login: &str, path: &str) -> String {
        let trust = self
            .authority
            .as_ref()
            .map(|one| format!("?cacert={}", one.certificate().display()));
        let (scheme, port) = (self.scheme, self.relay.port());
        format!(
            "{scheme}://{login}127.0.0.1:{port}{path}{}",
            trust.unwrap_or_default()
        )
    }

    fn resource(&self) -> Resource {
        Resource::new(self.url(APP, ""))
    }

    /// How often the server has been sent this command.
    fn count(&self, command: &str) -> usize {
        self.server
            .commands()
            .iter()
            .filter(|one| *one == command)
            .count()
    }
}

const APP: &str = "app:right-word@";

async fn rig(scheme: &'static str, arguments: &[&str]) -> Rig {
    let site = Site::new(scheme, arguments).await;
    let broker = broker(site.resource().max(1)).await.unwrap();
    Rig { broker, site }
}
