//! What a failure says of its connection.

use std::error::Error as _;
use std::io;

use crate::{Error, ErrorKind};

/// Whether the exchange is over, and its connection as good as before.
pub(crate) fn is_refusal(error: &Error) -> bool {
    use ErrorKind::{Authentication, Overloaded, Request, Unsupported};
    matches!(
        error.kind(),
        Request | Overloaded | Authentication | Unsupported
    )
}

/// Whether the connection failed.
pub(crate) fn is_lost(error: &Error) -> bool {
    use ErrorKind::{Connection, OutcomeUnknown};
    matches!(error.kind(), Connection | OutcomeUnknown)
}

/// Whether a limit of ours, of the adapter's or of the system's ran out.
pub(crate) fn timed_out(error: &Error) -> bool {
    let causes = std::iter::successors(error.source(), |&cause| cause.source());
    let mut causes = causes.filter_map(|cause| cause.downcast_ref::<io::Error>());
    error.is_unanswered() || causes.any(|cause| cause.kind() == io::ErrorKind::TimedOut)
}

/// Whether a connect that failed so would fail again, however long one waited.
pub(crate) fn is_lasting(error: &Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::Authentication | ErrorKind::Settings
    )
}

/// Whether a connect failed without a word from the server, and not for this machine's limits.
pub(crate) fn is_unreachable(error: &Error) -> bool {
    error.kind() == ErrorKind::Connection
        && error.code().is_none()
        && matches!(error.cause(), None | Some(crate::Cause::Down))
}
