//! The driver's errors in our kinds and words.

use std::io;

use lapin::types::ShortString;

use crate::adapters::text::bad_request;
use crate::{Error, ErrorKind, Result};

pub(super) const ACCESS_REFUSED: u16 = 403;
pub(super) const NOT_FOUND: u16 = 404;
pub(super) const RESOURCE_LOCKED: u16 = 405;
pub(super) const NOT_ALLOWED: u16 = 530;
const NOT_IMPLEMENTED: u16 = 540;

/// The code with which the server closed a channel or the connection.
pub(super) fn code(error: &lapin::Error) -> Option<u16> {
    match error.kind() {
        lapin::ErrorKind::ProtocolError(error) => Some(error.get_id()),
        _ => None,
    }
}

/// Whether a method was turned down, at the cost of its channel at most.
pub(super) fn is_refusal(error: &lapin::Error) -> bool {
    error.is_amqp_soft_error() || matches!(error.kind(), lapin::ErrorKind::ChannelsLimitReached)
}

pub(super) fn cause(error: &lapin::Error) -> String {
    use lapin::ErrorKind::{IOError, InvalidChannelState, InvalidConnectionState, ProtocolError};
    match error.kind() {
        ProtocolError(error) => error.get_message().to_string(),
        IOError(error) if error.kind() == io::ErrorKind::ConnectionAborted => {
            "the server closed the connection".to_owned()
        }
        IOError(error) => format!("the connection failed: {error}"),
        InvalidConnectionState(_) => "the connection is closed".to_owned(),
        InvalidChannelState(..) => "the channel is closed".to_owned(),
        _ => error.to_string(),
    }
}

/// For a method that leaves nothing behind when its connection fails. A get is one: the server
/// takes back whatever has not been acknowledged.
pub(super) fn without_effect(error: lapin::Error) -> Error {
    // This costs the whole connection, but another would be told the same.
    let is_impossible = code(&error) == Some(NOT_IMPLEMENTED);
    let kind = match is_impossible || is_refusal(&error) {
        true => ErrorKind::Request,
        false => ErrorKind::Connection,
    };
    let ours = Error::new(kind, cause(&error));
    ours.with_optional_code(code(&error)).with_source(error)
}

/// `text` as one of the protocol's names and properties. `role` says which.
pub(super) fn short(role: &str, text: &str) -> Result<ShortString> {
    ShortString::try_new(text).map_err(|_| {
        let length = text.len();
        bad_request(format!("{role} has {length} bytes, and AMQP allows 255"))
    })
}

/// To the server, an empty name is that of the queue that was declared last.
pub(super) fn queue_name(text: &str) -> Result<ShortString> {
    match text {
        "" => Err(bad_request("the queue's name is empty")),
        _ => short("the queue's name", text),
    }
}
