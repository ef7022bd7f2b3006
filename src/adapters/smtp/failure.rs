//! The server's refusals and the driver's errors, in the engine's kinds.

use std::error::Error as _;
use std::{fmt, io};

use lettre::transport::smtp::Error as DriverError;

use crate::adapters::text::printable;
use crate::adapters::tls;
use crate::{Cause, Error, ErrorKind};

/// A negative reply from the server. It is the [`source`](std::error::Error::source) of the error
/// that reports it.
///
/// ```
/// use std::error::Error as _;
/// use tollgate::smtp::Refusal;
///
/// fn is_worth_retrying(error: &tollgate::Error) -> bool {
///     let refusal = error.source().and_then(|source| source.downcast_ref::<Refusal>());
///     refusal.is_some_and(Refusal::is_temporary)
/// }
/// ```
#[derive(Clone, Debug)]
pub struct Refusal {
    code: u16,
    text: String,
}

impl Refusal {
    /// The reply's code, from 400 to 599.
    pub fn code(&self) -> u16 {
        self.code
    }

    /// Whether the same message may be accepted later, as a code below 500 says.
    pub fn is_temporary(&self) -> bool {
        self.code < 500
    }

    pub(super) fn of(error: &DriverError) -> Option<Self> {
        Some(Self {
            code: error.status()?.into(),
            text: printable(&error.source().map(ToString::to_string).unwrap_or_default()),
        })
    }

    /// Whether the server closes the connection after this reply.
    pub(super) fn is_farewell(&self) -> bool {
        self.code == 421
    }

    pub(super) fn kind(&self) -> ErrorKind {
        match self.code {
            _ if self.is_farewell() => ErrorKind::Connection,
            530 | 534 | 535 | 538 => ErrorKind::Authentication,
            _ => ErrorKind::Request,
        }
    }

    pub(super) fn describe(&self, what: &str) -> String {
        let term = if self.is_temporary() {
            "temporarily"
        } else {
            "permanently"
        };
        format!("the server {term} refused {what}: {self}")
    }

    pub(super) fn into_error(self, kind: ErrorKind, what: &str) -> Error {
        let message = self.describe(what);
        self.worded(kind, message)
    }

    pub(super) fn worded(self, kind: ErrorKind, message: String) -> Error {
        // Greylisting or a full mailbox: it may be this recipient's alone, and may pass.
        let cause = self.is_temporary().then_some(Cause::Deferred);
        (Error::new(kind, message).with_cause(cause))
            .with_code(self.code)
            .with_source(self)
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.code, self.text)
    }
}

impl std::error::Error for Refusal {}

/// An error that is no refusal: the link failed, or what came over it was not SMTP.
pub(super) fn lost(kind: ErrorKind, when: &str, error: DriverError) -> Error {
    let cause = error
        .source()
        .map_or_else(|| error.to_string(), ToString::to_string);
    let cause = match cause.as_str() {
        "incomplete response" => "the server closed it".to_owned(),
        _ if error.is_response() => format!("the reply is not SMTP ({})", printable(&cause)),
        _ => cause,
    };
    let io = error
        .source()
        .and_then(|source| source.downcast_ref::<io::Error>());
    let refused = io
        .and_then(tls::refusal)
        .filter(|_| kind == ErrorKind::Connection);
    let message = format!("the connection failed {when}: {cause}");
    Error::new(refused.unwrap_or(kind), message).with_source(error)
}
