//! TLS for the adapters: a description that can be part of params, and the client made from it.

use std::fmt::Display;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, CryptoProvider, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::OnceCell;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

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
        let verifier = Verifier {
            verify: self.verify,
            roots: self.roots().await?,
            algorithms: provider.signature_verification_algorithms,
        };
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(|error| Error::from_source(ErrorKind::Internal, error))?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let mut config = match &self.identity {
            None => builder.with_no_client_auth(),
            Some(Identity { certificate, key }) => {
                let chain = read_certificates("client certificate", certificate).await?;
                let pair = format!("{} with the client certificate", key.display());
                builder
                    .with_client_auth_cert(chain, read_key(key).await?)
                    .map_err(|error| unusable(&format!("key {pair}"), certificate, error))?
            }
        };
        // A config serves one connection, so its session cache would only take up memory.
        config.resumption = rustls::client::Resumption::disabled();
        Ok(config)
    }

    async fn roots(&self) -> Result<Arc<RootCertStore>> {
        let mut roots = RootCertStore::empty();
        match (self.verify, &self.ca_file) {
            (Verify::None, _) => {}
            (_, None) => return system_roots().await,
            (_, Some(path)) => {
                for certificate in read_certificates("CA file", path).await? {
                    let added = roots.add(certificate);
                    added.map_err(|error| unusable("CA file", path, error))?;
                }
            }
        }
        Ok(Arc::new(roots))
    }
}

/// rustls deprecates ring for its lack of post-quantum key exchange. It is used because it builds
/// with nothing but a C compiler.
#[allow(deprecated)]
pub(crate) fn provider() -> CryptoProvider {
    crypto::ring::default_provider()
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
        let hint = match cause(&error) {
            Some(rustls::Error::InvalidCertificate(rustls::CertificateError::UnknownIssuer)) => {
                " (no trusted authority issued the server's certificate; check the CA file)"
            }
            Some(rustls::Error::InvalidMessage(_)) => " (does this port speak TLS?)",
            _ => "",
        };
        let message = format!("the TLS handshake with {host} failed: {error}{hint}");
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
            return Err(Error::new(ErrorKind::Settings, message));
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
    bytes.map_err(|error| unusable(role, path, error))
}

fn unusable(role: &str, path: &Path, cause: impl Display) -> Error {
    let message = format!("cannot use the {role} {}: {cause}", path.display());
    Error::new(ErrorKind::Settings, message)
}

/// The checks of rustls's own verifier, as far as [`Verify`] asks. The server always has to prove
/// that it holds the certificate's key.
#[derive(Debug)]
struct Verifier {
    verify: Verify,
    roots: Arc<RootCertStore>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if self.verify >= Verify::Chain {
            let certificate = ParsedCertificate::try_from(certificate)?;
            verify_server_cert_signed_by_trust_anchor(
                &certificate,
                &self.roots,
                intermediates,
                now,
                self.algorithms.all,
            )?;
            if self.verify == Verify::ChainAndName {
                verify_server_name(&certificate, name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
