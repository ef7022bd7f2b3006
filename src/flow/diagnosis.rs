//! What a flow makes of an error on a record's way.

use crate::{Cause, Error, ErrorKind};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Diagnosis {
    /// The record's fault.
    Refused,
    /// The record's or the resource's.
    Unclear,
    /// The resource's, for the time being.
    Outage,
    /// Neither another record nor another try would do.
    Fatal,
}

impl Diagnosis {
    /// `is_of_resource` is false for the step's errors, whose kind is the step's own word.
    pub(super) fn of(error: &Error, is_of_resource: bool) -> Self {
        use Cause::{
            Deadlock, Deferred, EveryRecord, LockTimeout, ReadOnly, SerializationFailure,
            ServerFault, StatementTimeout, Unavailable,
        };
        match (error.cause().filter(|_| is_of_resource), error.kind()) {
            // A smaller batch may keep within the statement's time.
            (Some(StatementTimeout | ServerFault | Deferred), _) => Self::Unclear,
            (Some(Unavailable | LockTimeout | Deadlock | SerializationFailure), _)
            | (Some(ReadOnly), ErrorKind::Connection)
            | (_, ErrorKind::Overloaded) => Self::Outage,
            (Some(EveryRecord | ReadOnly), _) => Self::Fatal,
            (_, ErrorKind::OutcomeUnknown) => Self::Unclear,
            (_, ErrorKind::Connection | ErrorKind::Timeout) if is_of_resource => Self::Unclear,
            (_, ErrorKind::Connection | ErrorKind::Timeout) => Self::Outage,
            (_, ErrorKind::Request) => Self::Refused,
            (_, ErrorKind::Internal) if !is_of_resource => Self::Refused,
            _ => Self::Fatal,
        }
    }

    pub(super) fn may_pass(self) -> bool {
        matches!(self, Self::Unclear | Self::Outage)
    }
}
