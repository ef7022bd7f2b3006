//! The driver's errors as ours.

use std::error::Error as _;

use rusqlite::fallible_iterator::FallibleIterator;
use rusqlite::{Batch, ErrorCode, ffi};

use crate::{Cause, Error, ErrorKind};

pub(super) const LOCKED: &str = "the database stayed locked by another connection for the whole \
    busy timeout, and nothing was changed; look for an open transaction or an unread reply, or \
    raise `PRAGMA busy_timeout` in `on_connect`";

pub(super) const MOVED: &str = "the database file was moved, replaced or deleted while it was open";

/// What an error comes to. `SQLITE_ERROR` has no cause until [`blame`] has found it.
fn classify(error: &rusqlite::Error) -> (ErrorKind, Option<Cause>) {
    use ErrorKind::{Connection, Internal, OutcomeUnknown, Overloaded, Request, Timeout};
    let Some(failure) = error.sqlite_error() else {
        return (Request, None);
    };
    let (kind, cause) = match failure.code {
        // Another connection has written since this transaction began to read.
        _ if failure.extended_code == ffi::SQLITE_BUSY_SNAPSHOT => {
            (Timeout, Cause::SerializationFailure)
        }
        ErrorCode::DatabaseBusy => (Timeout, Cause::LockTimeout),
        ErrorCode::DiskFull | ErrorCode::OutOfMemory => (Overloaded, Cause::Exhausted),
        ErrorCode::DatabaseLocked | ErrorCode::SchemaChanged => return (Overloaded, None),
        ErrorCode::ReadOnly if has_moved(failure) => (Connection, Cause::Unavailable),
        ErrorCode::FileLockingProtocolFailed => (Connection, Cause::Unavailable),
        // The commit may have reached the disk before a sync or an unlock failed.
        ErrorCode::SystemIoFailure => (OutcomeUnknown, Cause::Unavailable),
        ErrorCode::InternalMalfunction | ErrorCode::ApiMisuse => return (Internal, None),
        ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase => (Connection, Cause::EveryRecord),
        ErrorCode::ReadOnly => (Request, Cause::ReadOnly),
        ErrorCode::CannotOpen
        | ErrorCode::PermissionDenied
        | ErrorCode::NoLargeFileSupport
        | ErrorCode::AuthorizationForStatementDenied
        | ErrorCode::ParameterOutOfRange => (Request, Cause::EveryRecord),
        ErrorCode::ConstraintViolation | ErrorCode::TypeMismatch => (Request, Cause::ThisRecord),
        _ => return (Request, None),
    };
    (kind, Some(cause))
}

pub(super) fn kind(error: &rusqlite::Error) -> ErrorKind {
    classify(error).0
}

fn has_moved(failure: &ffi::Error) -> bool {
    failure.extended_code == ffi::SQLITE_READONLY_DBMOVED
}

/// Finds the cause of an error of `sql`. A missing table has the same code as malformed JSON, and a
/// cached statement meets both only as it runs. But only the first keeps it from being prepared.
pub(super) fn blame(driver: &rusqlite::Connection, sql: &str, error: Error) -> Error {
    let failure = (error.source()).and_then(|source| source.downcast_ref::<rusqlite::Error>());
    let code = failure.and_then(rusqlite::Error::sqlite_error_code);
    match code == Some(ErrorCode::Unknown) && Batch::new(driver, sql).next().is_err() {
        true => error.with_cause(Cause::EveryRecord),
        false => error,
    }
}

pub(super) fn convert(error: rusqlite::Error) -> Error {
    // This variant holds the whole statement, and that may hold a secret.
    if let rusqlite::Error::SqlInputError { error, msg, .. } = error {
        return convert(rusqlite::Error::SqliteFailure(error, Some(msg)));
    }
    let message = match error.sqlite_error() {
        Some(failure) if has_moved(failure) => MOVED.to_owned(),
        Some(failure) if failure.code == ErrorCode::DatabaseBusy => LOCKED.to_owned(),
        Some(failure) if failure.code == ErrorCode::ReadOnly => format!(
            "{error}; check for `mode=ro` in the URL, and the permissions of the file \
             and its folder"
        ),
        Some(failure) if failure.code == ErrorCode::OutOfMemory => {
            format!("{error}; SQLite has reached its limit for this process")
        }
        Some(failure) if failure.code == ErrorCode::TooBig => {
            format!("{error}; {}", super::size::LIMITS)
        }
        Some(failure) if failure.code == ErrorCode::AuthorizationForStatementDenied => {
            // Our authorizer denies no read. The driver does, when it cannot pass a name on to it.
            match error.to_string().starts_with("access to ") {
                true => format!("{error}, because that name is not UTF-8"),
                false => format!("{error}{}", super::confinement::REFUSAL),
            }
        }
        _ => error.to_string(),
    };
    let (kind, cause) = classify(&error);
    let ours = Error::new(kind, message).with_cause(cause);
    let code = error.sqlite_error().map(|failure| failure.extended_code);
    ours.with_optional_code(code).with_source(error)
}
