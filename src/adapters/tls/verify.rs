//! Judging a server's certificate.
//!
//! rustls decides wherever it can. It has no place for what `openssl` makes by default and OpenSSL's
//! clients accept: a certificate of version 1, one that is marked as an authority, a host in the
//! common name. Those are judged here, and only against a CA file.

use std::sync::Arc;

use der::asn1::ObjectIdentifier;
use rustls::CertificateError::{self, BadEncoding, BadSignature, UnknownIssuer};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::WebPkiSupportedAlgorithms;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime, alg_id};
use rustls::server::ParsedCertificate;
use rustls::{DigitallySignedStruct, Error, OtherError, RootCertStore, SignatureScheme};

use super::Verify;
use super::certificate::{Certificate, Extensions};

/// The most authorities above a server's certificate.
const LONGEST_CHAIN: u32 = 6;

pub(crate) const RSA_PSS: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.113549.1.1.10");

/// The schemes of an RSA key that is for PSS alone, each with the one that signs alike.
const PSS_KEY_SCHEMES: [(u16, SignatureScheme); 3] = [
    (0x0809, SignatureScheme::RSA_PSS_SHA256),
    (0x080A, SignatureScheme::RSA_PSS_SHA384),
    (0x080B, SignatureScheme::RSA_PSS_SHA512),
];

/// Checks as much as [`Verify`] asks. The server always has to prove that it holds the
/// certificate's key.
#[derive(Debug)]
pub(super) struct Verifier {
    pub(super) verify: Verify,
    pub(super) roots: Arc<RootCertStore>,
    /// The certificates of the CA file, each at the index of its anchor in `roots`.
    pub(super) ca_file: Vec<CertificateDer<'static>>,
    pub(super) algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    /// The anchors for `chain`. rustls takes any for an authority that never expires, so those of
    /// the CA file that the chain names are judged here. The rest of the file is not parsed.
    fn anchors(&self, chain: &[&Certificate<'_>], now: UnixTime) -> Arc<RootCertStore> {
        if self.ca_file.is_empty() {
            return self.roots.clone();
        }
        let fit = (self.roots.roots.iter().zip(&self.ca_file)).filter(|(anchor, der)| {
            chain
                .iter()
                .any(|one| *one.issuer.contents == *anchor.subject)
                && may_be_root(der, now)
        });
        Arc::new(fit.map(|(anchor, _)| anchor.clone()).collect())
    }

    fn check_with_rustls(
        &self,
        der: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        roots: &RootCertStore,
        host: &ServerName<'_>,
        now: UnixTime,
    ) -> Result<(), Error> {
        let (server, all) = (ParsedCertificate::try_from(der)?, self.algorithms.all);
        verify_server_cert_signed_by_trust_anchor(&server, roots, intermediates, now, all)?;
        match self.verify {
            Verify::ChainAndName => verify_server_name(&server, host),
            _ => Ok(()),
        }
    }

    fn check_chain(
        &self,
        server: &Certificate<'_>,
        intermediates: &[Certificate<'_>],
        now: UnixTime,
    ) -> Result<(), CertificateError> {
        let roots = parse_all(&self.ca_file);
        let mut last = server;
        for depth in 0..LONGEST_CHAIN {
            let mut algorithms = self.algorithms.all.iter();
            if !algorithms.any(|one| *one.signature_alg_id() == *last.signature_algorithm.contents)
            {
                return Err(fault("it is signed with an unsupported algorithm"));
            }
            let issued = |issuer: &&Certificate<'_>| self.has_issued(issuer, last);
            // A renewed root may stand beside its expired self.
            let verdicts = roots.iter().filter(issued);
            let verdicts = verdicts.map(|root| check_issuer(root, true, depth, now));
            if let Some(verdict) = verdicts.reduce(Result::or) {
                return verdict;
            }
            last = intermediates.iter().find(issued).ok_or(UnknownIssuer)?;
            check_issuer(last, false, depth, now)?;
        }
        Err(UnknownIssuer)
    }

    fn has_issued(&self, issuer: &Certificate<'_>, issued: &Certificate<'_>) -> bool {
        issuer.subject == issued.issuer
            && self.algorithms.all.iter().any(|one| {
                *one.signature_alg_id() == *issued.signature_algorithm.contents
                    && *one.public_key_alg_id() == *issuer.key_algorithm.contents
                    && (one.verify_signature(issuer.key, issued.signed, issued.signature)).is_ok()
            })
    }

    /// In TLS 1.3 a scheme stands for its first algorithm alone.
    fn check_handshake(
        &self,
        message: &[u8],
        der: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
        most_algorithms: usize,
    ) -> Result<HandshakeSignatureValid, Error> {
        let server = Certificate::parse(der).ok_or(BadEncoding)?;
        let key_type = (server.key_algorithm.children()).and_then(|all| all.first()?.decode());
        let alike = (PSS_KEY_SCHEMES.iter())
            .find(|(number, _)| key_type == Some(RSA_PSS) && *number == u16::from(signed.scheme));
        let (scheme, key_algorithm) = match alike {
            Some((_, scheme)) => (*scheme, &*alg_id::RSA_ENCRYPTION),
            None => (signed.scheme, server.key_algorithm.contents),
        };
        let mapped = self.algorithms.mapping.iter().filter(|one| one.0 == scheme);
        let algorithm = (mapped.flat_map(|one| one.1).take(most_algorithms))
            .find(|one| *one.public_key_alg_id() == *key_algorithm)
            .ok_or_else(|| fault("its key is of an unsupported type"))?;
        match algorithm.verify_signature(server.key, message, signed.signature()) {
            Ok(()) => Ok(HandshakeSignatureValid::assertion()),
            Err(_) => Err(BadSignature.into()),
        }
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        der: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if self.verify == Verify::None {
            return Ok(ServerCertVerified::assertion());
        }
        let server = Certificate::parse(der).ok_or(BadEncoding)?;
        let (extensions, issuers) = (
            server.extensions().unwrap_or_default(),
            parse_all(intermediates),
        );
        if extensions.may_not_serve {
            return Err(CertificateError::InvalidPurpose.into());
        }
        let roots = self.anchors(&Vec::from_iter(issuers.iter().chain([&server])), now);
        let refusal = match self.check_with_rustls(der, intermediates, &roots, host, now) {
            Ok(()) => return Ok(ServerCertVerified::assertion()),
            Err(refusal) if self.ca_file.is_empty() => return Err(refusal),
            Err(refusal) => refusal,
        };
        let is_pinned = server.issuer == server.subject && self.ca_file.contains(der);
        let lacks_name = matches!(
            refusal,
            Error::InvalidCertificate(
                CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. }
            )
        );
        let is_authority = extensions.is_authority == Some(true);
        if server.has_extensions() && !(is_pinned || is_authority || lacks_name) {
            if refusal == Error::InvalidCertificate(UnknownIssuer) {
                // For the cause, if the issuer is in the file and unfit.
                self.check_chain(&server, &issuers, now)?;
            }
            return Err(refusal);
        }
        if self.verify == Verify::ChainAndName {
            check_name(&server, host)?;
        }
        check_terms(&server, now)?;
        if !is_pinned {
            self.check_chain(&server, &issuers, now)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        der: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.check_handshake(message, der, signed, usize::MAX)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        der: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        use SignatureScheme::{RSA_PKCS1_SHA256, RSA_PKCS1_SHA384, RSA_PKCS1_SHA512};
        if let RSA_PKCS1_SHA256 | RSA_PKCS1_SHA384 | RSA_PKCS1_SHA512 = signed.scheme {
            return Err(rustls::PeerMisbehaved::SignedHandshakeWithUnadvertisedSigScheme.into());
        }
        self.check_handshake(message, der, signed, 1)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        let mut schemes = self.algorithms.supported_schemes();
        schemes.extend(PSS_KEY_SCHEMES.map(|(number, _)| SignatureScheme::from(number)));
        schemes
    }
}

fn parse_all<'a>(all: &'a [CertificateDer<'_>]) -> Vec<Certificate<'a>> {
    Vec::from_iter(all.iter().filter_map(|der| Certificate::parse(der)))
}

/// What every certificate of a chain must meet.
fn check_terms<'a>(
    certificate: &Certificate<'a>,
    now: UnixTime,
) -> Result<Extensions<'a>, CertificateError> {
    let validity = certificate.validity().ok_or(BadEncoding)?;
    let extensions = certificate.extensions().ok_or(BadEncoding)?;
    match () {
        () if now.as_secs() < *validity.start() => Err(fault("it is not valid yet")),
        () if now.as_secs() > *validity.end() => Err(fault("it has expired")),
        () if extensions.has_other_purposes => Err(CertificateError::InvalidPurpose),
        () if extensions.has_further_rules => Err(fault(
            "its chain has name constraints or an unknown critical extension; issue one of \
             version 3 that is no authority and has the host among its alternative names",
        )),
        () => Ok(extensions),
    }
}

/// `depth` authorities stand between `issuer` and the server.
fn check_issuer(
    issuer: &Certificate<'_>,
    is_root: bool,
    depth: u32,
    now: UnixTime,
) -> Result<(), CertificateError> {
    let extensions = check_terms(issuer, now)?;
    let is_near = extensions.path_length.is_none_or(|most| depth <= most);
    let is_fit = may_issue(issuer, &extensions, is_root) && is_near;
    (is_fit.then_some(())).ok_or_else(|| fault("its issuer may not issue certificates"))
}

/// OpenSSL also lets a root issue that does not say whether it is an authority.
fn may_issue(issuer: &Certificate<'_>, extensions: &Extensions<'_>, is_root: bool) -> bool {
    let is_implied = is_root
        && issuer.issuer == issuer.subject
        && (!issuer.has_extensions() || extensions.may_issue == Some(true));
    extensions.is_authority.unwrap_or(is_implied)
        && extensions.may_issue != Some(false)
        && !extensions.has_other_purposes
}

fn may_be_root(der: &CertificateDer<'_>, now: UnixTime) -> bool {
    Certificate::parse(der).is_some_and(|root| {
        root.validity()
            .is_some_and(|time| time.contains(&now.as_secs()))
            && (root.extensions()).is_some_and(|all| may_issue(&root, &all, true))
    })
}

fn check_name(server: &Certificate<'_>, host: &ServerName<'_>) -> Result<(), CertificateError> {
    let (presented, text) = (server.names_for(host).ok_or(BadEncoding)?, host.to_str());
    let parent = (text.split_once('.')).filter(|_| matches!(host, ServerName::DnsName(_)));
    let fits = |name: &String| match (name.strip_prefix("*."), parent) {
        (Some(domain), Some((_, parent))) => domain.eq_ignore_ascii_case(parent),
        _ => name.eq_ignore_ascii_case(&text),
    };
    match presented.iter().any(fits) {
        true => Ok(()),
        false => Err(CertificateError::NotValidForNameContext {
            expected: host.to_owned(),
            presented: presented.iter().map(|name| format!("{name:?}")).collect(),
        }),
    }
}

fn fault(cause: &str) -> CertificateError {
    CertificateError::Other(OtherError(crate::BoxError::from(cause).into()))
}
