//! What a failure says of its connection.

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
