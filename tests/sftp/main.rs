//! The `sftp` adapter, against OpenSSH.

mod conformance;
mod connecting;
mod faults;
#[path = "../files/mod.rs"]
mod files;
mod host_keys;
#[path = "../files/kit.rs"]
mod kit;
#[path = "../files/links.rs"]
mod links;
mod passwords;
mod servers;

use std::path::{Path, PathBuf};

use tollgate::sftp::Sftp as Type;
use tollgate::{Resource, Result};
use tollgate_test_support::sftp::SftpServer;

/// A server of its own, and the folder on it.
pub struct Site {
    server: SftpServer,
    root: PathBuf,
}

impl Site {
    const LINE_BREAKS: bool = true;

    async fn start() -> Self {
        Self::on(SftpServer::start())
    }

    fn on(server: SftpServer) -> Self {
        let root = server.root();
        Self { server, root }
    }

    fn root(&self) -> &Path {
        &self.root
    }

    fn resource(&self) -> Resource {
        Resource::new(self.server.url(self.server.port()))
    }
}

/// Connects and pings.
async fn ping(resource: Resource) -> Result<()> {
    files::broker(resource).await?.ping("files").await
}

/// The server's root, with this query in place of the usual one.
fn with_query(server: &SftpServer, query: &str) -> Resource {
    let url = server.url(server.port());
    Resource::new(format!("{}?{query}", url.split_once('?').unwrap().0))
}
