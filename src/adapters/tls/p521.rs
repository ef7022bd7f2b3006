//! The curve P-521, which ring lacks.

use std::fmt;
use std::sync::{Arc, LazyLock};

use p521::ecdh::EphemeralSecret;
use p521::ecdsa::signature::Signer as _;
use p521::ecdsa::signature::hazmat::PrehashVerifier;
use p521::ecdsa::{Signature, VerifyingKey};
use p521::elliptic_curve::Generate;
use p521::elliptic_curve::sec1::ToSec1Point;
use p521::pkcs8::DecodePrivateKey;
use p521::{PublicKey, SecretKey};
use rustls::crypto::{
    ActiveKeyExchange, CryptoProvider, KeyProvider, SharedSecret, SupportedKxGroup,
    WebPkiSupportedAlgorithms,
};
use rustls::pki_types::{
    AlgorithmIdentifier, InvalidSignature, PrivateKeyDer, SignatureVerificationAlgorithm,
    SubjectPublicKeyInfoDer, alg_id,
};
use rustls::sign::{Signer, SigningKey, public_key_to_spki};
use rustls::{Error, NamedGroup, PeerMisbehaved, SignatureAlgorithm, SignatureScheme};
use sha2::{Sha256, Sha384, Sha512};

use super::provider::{Hash, digest, ring};

type Algorithm = &'static dyn SignatureVerificationAlgorithm;

const SCHEME: SignatureScheme = SignatureScheme::ECDSA_NISTP521_SHA512;

static VERIFIERS: [Algorithm; 3] = [
    &Ecdsa(alg_id::ECDSA_SHA512, digest::<Sha512>),
    &Ecdsa(alg_id::ECDSA_SHA384, digest::<Sha384>),
    &Ecdsa(alg_id::ECDSA_SHA256, digest::<Sha256>),
];

pub(super) fn add_to(mut provider: CryptoProvider) -> CryptoProvider {
    static ALGORITHMS: LazyLock<WebPkiSupportedAlgorithms> = LazyLock::new(algorithms);
    // In TLS 1.2 a server may use a certificate only if its curve is among these.
    provider.kx_groups.push(&P521);
    provider.signature_verification_algorithms = *ALGORITHMS;
    provider.key_provider = &P521;
    provider
}

fn algorithms() -> WebPkiSupportedAlgorithms {
    let ring = ring().signature_verification_algorithms;
    // In TLS 1.2 a scheme names the hash and leaves the curve open.
    let with_ours = |&(scheme, theirs): &(SignatureScheme, &[Algorithm])| {
        let hash = theirs.first().map(|one| one.signature_alg_id());
        let ours = (VERIFIERS.iter()).filter(|one| Some(one.signature_alg_id()) == hash);
        let both = Vec::from_iter(theirs.iter().chain(ours).copied());
        (scheme, &*both.leak())
    };
    let mapping = ring.mapping.iter().map(with_ours);
    WebPkiSupportedAlgorithms {
        all: [ring.all, &VERIFIERS].concat().leak(),
        mapping: Vec::from_iter(mapping.chain([(SCHEME, &VERIFIERS[..1])])).leak(),
    }
}

#[derive(Debug)]
struct Ecdsa(AlgorithmIdentifier, Hash);

impl SignatureVerificationAlgorithm for Ecdsa {
    fn public_key_alg_id(&self) -> AlgorithmIdentifier {
        alg_id::ECDSA_P521
    }

    fn signature_alg_id(&self) -> AlgorithmIdentifier {
        self.0
    }

    fn verify_signature(
        &self,
        key: &[u8],
        message: &[u8],
        signature: &[u8],
    ) -> Result<(), InvalidSignature> {
        let verify = || {
            let signature = Signature::from_der(signature)?;
            VerifyingKey::from_sec1_bytes(key)?.verify_prehash(&self.1(message), &signature)
        };
        verify().map_err(|_| InvalidSignature)
    }
}

#[derive(Debug)]
struct P521;

impl SupportedKxGroup for P521 {
    fn name(&self) -> NamedGroup {
        NamedGroup::secp521r1
    }

    fn start(&self) -> Result<Box<dyn ActiveKeyExchange>, Error> {
        let secret = EphemeralSecret::try_generate().map_err(|_| Error::FailedToGetRandomBytes)?;
        let public = secret.public_key().to_sec1_point(false).as_bytes().to_vec();
        Ok(Box::new(Exchange { secret, public }))
    }
}

struct Exchange {
    secret: EphemeralSecret,
    public: Vec<u8>,
}

impl ActiveKeyExchange for Exchange {
    fn group(&self) -> NamedGroup {
        P521.name()
    }

    fn pub_key(&self) -> &[u8] {
        &self.public
    }

    fn complete(self: Box<Self>, peer: &[u8]) -> Result<SharedSecret, Error> {
        // TLS allows no compressed point, which is shorter.
        let key = PublicKey::from_sec1_bytes(peer).ok();
        let key = key.filter(|_| peer.len() == self.public.len());
        let shared = (self.secret).diffie_hellman(&key.ok_or(PeerMisbehaved::InvalidKeyShare)?);
        Ok(SharedSecret::from(&shared.raw_secret_bytes()[..]))
    }
}

impl KeyProvider for P521 {
    fn load_private_key(&self, der: PrivateKeyDer<'static>) -> Result<Arc<dyn SigningKey>, Error> {
        let ours = match &der {
            PrivateKeyDer::Pkcs8(_) => SecretKey::from_pkcs8_der(der.secret_der()).ok(),
            PrivateKeyDer::Sec1(_) => SecretKey::from_sec1_der(der.secret_der()).ok(),
            _ => None,
        };
        let theirs = ring().key_provider.load_private_key(der);
        theirs.or_else(|error| Ok(Arc::new(Key(ours.ok_or(error)?.into())) as _))
    }
}

#[derive(Clone)]
struct Key(p521::ecdsa::SigningKey);

impl SigningKey for Key {
    fn algorithm(&self) -> SignatureAlgorithm {
        SignatureAlgorithm::ECDSA
    }

    fn public_key(&self) -> Option<SubjectPublicKeyInfoDer<'_>> {
        let point = self.0.verifying_key().to_sec1_point(false);
        Some(public_key_to_spki(&alg_id::ECDSA_P521, point))
    }

    fn choose_scheme(&self, offered: &[SignatureScheme]) -> Option<Box<dyn Signer>> {
        (offered.contains(&SCHEME)).then(|| Box::new(self.clone()) as _)
    }
}

impl Signer for Key {
    fn scheme(&self) -> SignatureScheme {
        SCHEME
    }

    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, Error> {
        let signature: Result<Signature, _> = self.0.try_sign(message);
        let signature = signature.map_err(|error| Error::General(error.to_string()))?;
        Ok(signature.to_der().as_bytes().to_vec())
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Key").finish_non_exhaustive()
    }
}
