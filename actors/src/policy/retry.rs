//! What a failure says of its connection, and whether its request may be sent again.

use crate::adapter::ReplyWriter;
use crate::{Error, ErrorKind, Request, Result};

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

/// A request's one spare attempt.
pub(crate) struct Retry {
    is_spent: bool,
    had_body: bool,
}

impl Retry {
    pub(crate) fn new(request: &Request) -> Self {
        Self {
            is_spent: false,
            had_body: request.has_body(),
        }
    }

    /// Gives `error` back, unless the request may be sent once more on another connection.
    pub(crate) fn after(
        &mut self,
        error: Error,
        sent: &Request,
        reply: &ReplyWriter,
    ) -> Result<()> {
        let safe = error.is_retry_safe() || sent.idempotent;
        let unseen = !reply.written().handed_over && self.had_body == sent.has_body();
        if std::mem::replace(&mut self.is_spent, true) || !(is_lost(&error) && safe && unseen) {
            return Err(error.with_retry_safe(safe));
        }
        *reply.written() = Default::default();
        Ok(())
    }
}
