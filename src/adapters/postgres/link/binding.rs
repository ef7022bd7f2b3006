//! The `tls-server-end-point` channel binding of RFC 5929.

use sha2::{Digest, Sha256, Sha384, Sha512};

/// The object identifiers of signature algorithms, less their last arc.
const RSA: &[u8] = b"\x2a\x86\x48\x86\xf7\x0d\x01\x01";
const ECDSA: &[u8] = b"\x2a\x86\x48\xce\x3d\x04\x03";

/// The certificate, hashed as its own signature was. `None` if that names no single hash.
pub(super) fn server_end_point(certificate: &[u8]) -> Option<Vec<u8>> {
    let (fields, _) = element(certificate)?;
    let (_signed, rest) = element(fields)?;
    let (algorithm, _) = element(rest)?;
    let (identifier, _) = element(algorithm)?;
    match identifier.split_last()? {
        // MD5 and SHA-1 give way to SHA-256.
        (4 | 5 | 11, RSA) | (2, ECDSA) => Some(Sha256::digest(certificate).to_vec()),
        (12, RSA) | (3, ECDSA) => Some(Sha384::digest(certificate).to_vec()),
        (13, RSA) | (4, ECDSA) => Some(Sha512::digest(certificate).to_vec()),
        _ => None,
    }
}

/// The contents of the first DER element, and what follows it.
fn element(der: &[u8]) -> Option<(&[u8], &[u8])> {
    match *der {
        [_, length @ ..=0x7F, ref rest @ ..] => rest.split_at_checked(length.into()),
        [_, 0x81, length, ref rest @ ..] => rest.split_at_checked(length.into()),
        [_, 0x82, high, low, ref rest @ ..] => {
            rest.split_at_checked(u16::from_be_bytes([high, low]).into())
        }
        _ => None,
    }
}
