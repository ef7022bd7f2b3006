//! A certificate, which is read before anything has vouched for it.

use super::Certificate;
use crate::fuzz::{Parser, parser};

pub(crate) const PARSERS: &[Parser] = &[parser(
    "tls_certificate",
    certificate,
    &[b"\x30\x38\x30\x31\x02\x01\x01\x30\0\x30\0\x30\0\
          \x30\x0c\x31\x0a\x30\x08\x06\x03\x55\x04\x03\x0c\x01a\x30\x05\x30\0\x03\x01\0\
          \xa3\x11\x30\x0f\x30\x0d\x06\x03\x55\x1d\x11\x04\x06\x30\x04\x82\x02db\
          \x30\0\x03\x01\0"],
)];

fn certificate(input: &[u8]) {
    if let Some(certificate) = Certificate::parse(input) {
        let host = std::net::Ipv4Addr::LOCALHOST.into();
        drop((certificate.validity(), certificate.names_for(&host)));
    }
}
