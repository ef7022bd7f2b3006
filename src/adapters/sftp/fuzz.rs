//! A server's words are safe to print, and its data are never made up.

use bytes::Bytes;

use super::packet::Reply;
use crate::adapters::files::Fault;
use crate::fuzz::{Parser, parser};

pub(crate) const PARSERS: &[Parser] = &[parser("sftp_packet", packet, &[
    b"\x65\0\0\0\x04\0\0\0\x04full",
    b"\x67\0\0\0\x02ab",
    b"\x68\0\0\0\x01\0\0\0\x01a\0\0\0\0\x80\0\0\x04\0\0\x81\xa4\0\0\0\x01\0\0\0\x01k\0\0\0\x01v",
    b"\x69\0\0\0\x0b\0\0\0\0\0\0\0\x07usergrupreadmade",
])];

/// A packet's type, then what follows its id.
fn packet(input: &[u8]) {
    let [kind, rest @ ..] = input else { return };
    match Reply::decode(*kind, Bytes::copy_from_slice(rest)) {
        Some(Reply::Refusal(Fault::Refused(cause))) => {
            assert!(!cause.reason().contains(char::is_control))
        }
        Some(Reply::Data(data) | Reply::Handle(data)) => assert!(rest[4..].starts_with(&data)),
        _ => {}
    }
}
