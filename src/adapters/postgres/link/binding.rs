//! The `tls-server-end-point` channel binding of RFC 5929.

use der::asn1::ObjectIdentifier;
use sha2::{Sha224, Sha256, Sha384, Sha512, Sha512_224, Sha512_256};

use crate::adapters::tls::{Certificate, Hash, RSA_PSS, digest};

/// The tag of the hash among the parameters of RSA-PSS.
const PSS_HASH: u8 = 0xA0;

/// The certificate, hashed as its own signature was. `None` if that names no single hash.
pub(crate) fn server_end_point(der: &[u8]) -> Option<Vec<u8>> {
    let algorithm = Certificate::parse(der)?.signature_algorithm.children()?;
    let mut id: ObjectIdentifier = algorithm.first()?.decode()?;
    if id == RSA_PSS {
        let parameters = algorithm.get(1)?.children()?;
        let Some(hash) = parameters.iter().find(|one| one.has_tag(PSS_HASH)) else {
            return Some(digest::<Sha256>(der));
        };
        id = hash.children()?.first()?.children()?.first()?.decode()?;
    }
    Some(hash_of(id)?(der))
}

/// `id` names a signature's algorithm or a hash. MD5 and SHA-1 give way to SHA-256.
fn hash_of(id: ObjectIdentifier) -> Option<Hash> {
    const RSA: &str = "1.2.840.113549.1.1";
    const ECDSA_SHA1: &str = "1.2.840.10045.4";
    const ECDSA: &str = "1.2.840.10045.4.3";
    const SHA1: &str = "1.3.14.3.2";
    const SHA2: &str = "2.16.840.1.101.3.4.2";
    Some(match id.to_string().rsplit_once('.')? {
        (RSA, "4" | "5") | (ECDSA_SHA1, "1") | (SHA1, "26") => digest::<Sha256>,
        (RSA, "14") | (ECDSA, "1") | (SHA2, "4") => digest::<Sha224>,
        (RSA, "11") | (ECDSA, "2") | (SHA2, "1") => digest::<Sha256>,
        (RSA, "12") | (ECDSA, "3") | (SHA2, "2") => digest::<Sha384>,
        (RSA, "13") | (ECDSA, "4") | (SHA2, "3") => digest::<Sha512>,
        (RSA, "15") | (SHA2, "5") => digest::<Sha512_224>,
        (RSA, "16") | (SHA2, "6") => digest::<Sha512_256>,
        _ => return None,
    })
}
