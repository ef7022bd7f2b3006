//! The cryptography behind TLS.

use rustls::crypto::{self, CryptoProvider};
use sha2::Digest;

/// rustls deprecates ring for its lack of post-quantum key exchange. It is used because it builds
/// with nothing but a C compiler.
#[allow(deprecated)]
pub(super) fn ring() -> CryptoProvider {
    crypto::ring::default_provider()
}

pub(crate) fn provider() -> CryptoProvider {
    let provider = ring();
    #[cfg(feature = "tls-p521")]
    let provider = super::p521::add_to(provider);
    provider
}

pub(crate) type Hash = fn(&[u8]) -> Vec<u8>;

pub(crate) fn digest<D: Digest>(bytes: &[u8]) -> Vec<u8> {
    D::digest(bytes).to_vec()
}
