//! TLS for the adapters: a description that can be part of params, and the client made from it.

mod certificate;
#[cfg(feature = "_fuzz")]
pub(super) mod fuzz;
#[cfg(feature = "tls-p521")]
mod p521;
mod provider;
mod verify;

use std::fmt::Display;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{CertificateError, ClientConfig, RootCertStore};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::OnceCell;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

pub(crate) use self::certificate::Certificate;
pub(crate) use self::provider::{Hash, digest, provider};
pub(crate) use self::verify::RSA_PSS;
use self::verify::Verifier;
use crate::adapter::Encryption;
use crate::{Error, ErrorKind, Result};

/// How to secure a connection. The default verifies chain and name against the system's roots.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Tls {
    pub(crate) verify: Verify,
    /// A PEM file of the authorities to trust in place of the system's.
    pub(crate) ca_file: Option<PathBuf>,
    pub(crate) identity: Option<Identity>,
}

/// What the server's certificate must prove.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Verify {
    /// Nothing: the traffic is encrypted, but to anyone.
    None,
    /// That a trusted authority issued it.
    Chain,
    /// That a trusted authority issued it for this host.
    #[default]
    ChainAndName,
}

/// The PEM files of a client certificate. They may be one file.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Identity {
    pub(crate) certificate: PathBuf,
    pub(crate) key: PathBuf,
}

impl Tls {
    /// For [`Adapter::encryption`](crate::Adapter::encryption): what a link has that was opened
    /// with `tls`, or without any.
    pub(crate) fn encryption(tls: Option<&Self>) -> Encryption {
        match tls.map(|tls| (tls.verify, &tls.ca_file)) {
            None => Encryption::Off,
            // Anyone can get a certificate that the system's roots vouch for.
            Some((Verify::None, _) | (Verify::Chain, None)) => Encryption::Unverified,
            Some(_) => Encryption::Verified,
        }
    }

    /// Reads the files as they are now, so call it for each connect and a rotation is picked up.
    pub(crate) async fn client_config(&self) -> Result<ClientConfig> {
        let provider = Arc::new(provider());
        let (roots, ca_file) = self.roots().await?;
        let verifier = Verifier {
            verify: self.verify,
            roots,
            ca_file,
            algorithms: provider.signature_verification_algorithms,
        };
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(|error| Error::from_source(ErrorKind::Internal, error))?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let mut config = match &self.identity {
            None => builder.with_no_client_auth(),
            Some(identity) => builder.with_client_cert_resolver(Arc::new(identity.read().await?)),
        };
        // A config serves one connection, so its session cache would only take up memory.
        config.resumption = rustls::client::Resumption::disabled();
        Ok(config)
    }

    /// The authorities to trust, and their certificates if they come from the CA file.
    async fn roots(&self) -> Result<(Arc<RootCertStore>, Vec<CertificateDer<'static>>)> {
        let mut roots = RootCertStore::empty();
        let path = match (self.verify, &self.ca_file) {
            (Verify::None, _) => return Ok((Arc::new(roots), Vec::new())),
            (_, None) => return Ok((system_roots().await?, Vec::new())),
            (_, Some(path)) => path,
        };
        let certificates = read_certificates("CA file", path).await?;
        for certificate in &certificates {
            let added = roots.add(certificate.clone());
            added.map_err(|error| unusable("CA file", path, error))?;
        }
        Ok((Arc::new(roots), certificates))
    }
}

impl Identity {
    /// rustls would compare key and certificate itself, but only for version 3.
    async fn read(&self) -> Result<SingleCertAndKey> {
        let chain = read_certificates("client certificate", &self.certificate).await?;
        let role = format!("key {} with the client certificate", self.key.display());
        let unfit = |cause: &dyn Display| unusable(&role, &self.certificate, cause);
        let key = provider()
            .key_provider
            .load_private_key(read_key(&self.key).await?);
        let key = key.map_err(|error| unfit(&error))?;
        let certificate = chain.first().and_then(|der| Certificate::parse(der));
        let certificate = certificate.ok_or_else(|| unfit(&"the certificate is malformed"))?;
        if (key.public_key()).is_some_and(|public| *public != *certificate.key_info.whole) {
            return Err(unfit(&"the certificate is for another key"));
        }
        Ok(CertifiedKey::new(chain, key).into())
    }
}

/// Runs the handshake with `host`, a name or an IP address without brackets.
pub(crate) async fn handshake<S: AsyncRead + AsyncWrite + Unpin>(
    config: ClientConfig,
    host: &str,
    stream: S,
) -> Result<TlsStream<S>> {
    let name = ServerName::try_from(host.to_owned()).map_err(|_| {
        let message = format!("`{host}` is not a name that a TLS certificate can have");
        Error::new(ErrorKind::Settings, message)
    })?;
    let connector = TlsConnector::from(Arc::new(config));
    connector.connect(name, stream).await.map_err(|error| {
        let kind = refusal(&error).unwrap_or(ErrorKind::Connection);
        let cause = match cause(&error) {
            Some(rustls::Error::InvalidCertificate(CertificateError::UnknownIssuer)) => format!(
                "{error} (no trusted authority issued the server's certificate; check the CA file)"
            ),
            Some(rustls::Error::InvalidCertificate(CertificateError::Other(cause))) => {
                format!("invalid peer certificate: {cause}")
            }
            Some(rustls::Error::InvalidMessage(_)) => {
                format!("{error} (does this port speak TLS?)")
            }
            Some(rustls::Error::AlertReceived(rustls::AlertDescription::HandshakeFailure))
                if !cfg!(feature = "tls-p521") =>
            {
                format!("{error} (a server with a P-521 key needs the cargo feature `tls-p521`)")
            }
            _ => error.to_string(),
        };
        let message = format!("the TLS handshake with {host} failed: {cause}");
        Error::new(kind, message).with_source(error)
    })
}

/// The kind of an error that means one side refused the other's certificate, which no retry
/// mends. In TLS 1.3 the server's refusal comes with the first read after the handshake.
pub(crate) fn refusal(error: &io::Error) -> Option<ErrorKind> {
    use rustls::AlertDescription as Alert;
    match cause(error)? {
        rustls::Error::InvalidCertificate(_) => Some(ErrorKind::Settings),
        rustls::Error::AlertReceived(
            Alert::CertificateRequired
            | Alert::BadCertificate
            | Alert::UnsupportedCertificate
            | Alert::CertificateExpired
            | Alert::CertificateRevoked
            | Alert::CertificateUnknown
            | Alert::UnknownCA,
        ) => Some(ErrorKind::Authentication),
        _ => None,
    }
}

fn cause(error: &io::Error) -> Option<&rustls::Error> {
    error.get_ref()?.downcast_ref()
}

/// Loaded once, since that reads and parses over a hundred certificates. A failure is not kept.
async fn system_roots() -> Result<Arc<RootCertStore>> {
    static ROOTS: OnceCell<Arc<RootCertStore>> = OnceCell::const_new();
    let load = async || {
        let found = tokio::task::spawn_blocking(rustls_native_certs::load_native_certs).await;
        let found = found.map_err(|error| Error::from_source(ErrorKind::Internal, error))?;
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(found.certs);
        if roots.is_empty() {
            let cause = found.errors.first().map(|error| format!(" ({error})"));
            let message = format!(
                "the system has no root certificates{}; install them or name a CA file",
                cause.unwrap_or_default()
            );
            let kind = (found.errors.first()).map(|error| crate::open_files::kind_of(error));
            return Err(Error::new(kind.unwrap_or(ErrorKind::Settings), message));
        }
        Ok(Arc::new(roots))
    };
    ROOTS.get_or_try_init(load).await.cloned()
}

async fn read_certificates(role: &str, path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let text = read(role, path).await?;
    match CertificateDer::pem_slice_iter(&text).collect::<Result<Vec<_>, _>>() {
        Ok(certificates) if !certificates.is_empty() => Ok(certificates),
        Ok(_) => Err(unusable(role, path, "it holds no PEM certificate")),
        Err(_) => Err(unusable(role, path, MALFORMED)),
    }
}

async fn read_key(path: &Path) -> Result<PrivateKeyDer<'static>> {
    let role = "client key";
    PrivateKeyDer::from_pem_slice(&read(role, path).await?).map_err(|error| match error {
        pem::Error::NoItemsFound => unusable(role, path, "it holds no unencrypted PEM private key"),
        _ => unusable(role, path, MALFORMED),
    })
}

/// Stands for the PEM parser's own errors, which quote lines of a file that may hold a key.
const MALFORMED: &str = "its PEM is malformed";

async fn read(role: &str, path: &Path) -> Result<Vec<u8>> {
    let bytes = tokio::fs::read(path).await;
    bytes.map_err(|error| {
        let kind = crate::open_files::kind_of(&error);
        Error::new(kind, unusable(role, path, &error).to_string()).with_source(error)
    })
}

fn unusable(role: &str, path: &Path, cause: impl Display) -> Error {
    let message = format!("cannot use the {role} {}: {cause}", path.display());
    Error::new(ErrorKind::Settings, message)
}
