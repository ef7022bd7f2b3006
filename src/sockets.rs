//! What the API and the PostgreSQL listener both listen with: an address and a certificate.

use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;

use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::net::{TcpListener, TcpSocket};

use crate::adapters::tls::provider;
use crate::secret::read_text;
use crate::{Error, ErrorKind, Result, open_files};

const BACKLOG: u32 = 4096;
const LARGEST_PEM_MIB: u64 = 4;

pub(crate) struct Identity {
    pub(crate) config: ServerConfig,
    /// The first of its chain.
    pub(crate) certificate: CertificateDer<'static>,
}

fn wrong(message: String) -> Error {
    Error::new(ErrorKind::Settings, message)
}

pub(crate) async fn bind(address: &str) -> Result<TcpListener> {
    // Not quoted: it may be a URL in the wrong place.
    if address.contains(['/', '@']) {
        return Err(wrong(
            "an address to listen on is HOST:PORT, such as 127.0.0.1:7070".into(),
        ));
    }
    let bind = async {
        let found = tokio::net::lookup_host(address).await?.next();
        let found = found.ok_or(std::io::ErrorKind::AddrNotAvailable)?;
        let socket = if found.is_ipv4() {
            TcpSocket::new_v4()
        } else {
            TcpSocket::new_v6()
        }?;
        socket.set_reuseaddr(cfg!(unix))?;
        socket.bind(found)?;
        socket.listen(BACKLOG)
    };
    bind.await.map_err(|error: std::io::Error| {
        let message = format!("cannot listen on {address}: {error}");
        Error::new(open_files::kind_of(&error), message)
    })
}

impl Identity {
    /// `None` unless both files are given.
    pub(crate) fn read(chain: Option<&Path>, key: Option<&Path>) -> Result<Option<Self>> {
        let Some((chain, key)) = chain.zip(key) else {
            return Ok(None);
        };
        let cannot = |path: &Path, error: &dyn Display| {
            format!("cannot use {} for TLS: {error}", path.display())
        };
        let unusable = |path: &Path, error: &dyn Display| wrong(cannot(path, error));
        let read = |path: &Path| {
            let text = read_text(path, LARGEST_PEM_MIB);
            text.map_err(|error| Error::new(open_files::kind_of(&error), cannot(path, &error)))
        };
        let certificates: Result<Vec<_>, _> =
            CertificateDer::pem_slice_iter(read(chain)?.as_bytes()).collect();
        let certificates = certificates.map_err(|error| unusable(chain, &error))?;
        let secret = PrivateKeyDer::from_pem_slice(read(key)?.as_bytes());
        let secret = secret.map_err(|error| unusable(key, &error))?;
        let config = (ServerConfig::builder_with_provider(Arc::new(provider()))
            .with_safe_default_protocol_versions())
        .and_then(|builder| {
            builder
                .with_no_client_auth()
                .with_single_cert(certificates.clone(), secret)
        });
        let config = config.map_err(|error| unusable(chain, &error))?;
        let first = certificates.into_iter().next();
        Ok(first.map(|certificate| Self {
            config,
            certificate,
        }))
    }
}
