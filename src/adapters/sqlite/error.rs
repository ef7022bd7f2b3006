//! The driver's errors as ours.

use rusqlite::{ErrorCode, ffi};

use crate::{Cause, Error, ErrorKind};

pub(super) const LOCKED: &str = "the database stayed locked by another connection for the whole \
    busy timeout, and nothing was changed; look for an open transaction or an unread reply, or \
    raise `PRAGMA busy_timeout` in `on_connect`";

pub(super) const MOVED: &str = "the database file was moved, replaced or deleted while it was open";

pub(super) fn kind(error: &rusqlite::Error) -> ErrorKind {
    let Some(failure) = error.sqlite_error() else {
        return ErrorKind::Request;
    };
    match failure.code {
        ErrorCode::DatabaseBusy => ErrorKind::Timeout,
        ErrorCode::DiskFull | ErrorCode::OutOfMemory | ErrorCode::DatabaseLocked => {
            ErrorKind::Overloaded
        }
        ErrorCode::ReadOnly if has_moved(failure) => ErrorKind::Connection,
        ErrorCode::DatabaseCorrupt
        | ErrorCode::NotADatabase
        | ErrorCode::FileLockingProtocolFailed => ErrorKind::Connection,
        // The commit may have reached the disk before a sync or an unlock failed.
        ErrorCode::SystemIoFailure => ErrorKind::OutcomeUnknown,
        ErrorCode::InternalMalfunction | ErrorCode::ApiMisuse => ErrorKind::Internal,
        _ => ErrorKind::Request,
    }
}

fn has_moved(failure: &ffi::Error) -> bool {
    failure.extended_code == ffi::SQLITE_READONLY_DBMOVED
}

fn cause(error: &rusqlite::Error) -> Option<Cause> {
    let failure = error.sqlite_error()?;
    Some(match failure.code {
        // Another connection has written since this transaction began to read.
        _ if failure.extended_code == ffi::SQLITE_BUSY_SNAPSHOT => Cause::SerializationFailure,
        ErrorCode::DatabaseBusy => Cause::LockTimeout,
        ErrorCode::DiskFull | ErrorCode::OutOfMemory => Cause::Exhausted,
        ErrorCode::ReadOnly if !has_moved(failure) => Cause::ReadOnly,
        ErrorCode::ConstraintViolation | ErrorCode::TypeMismatch => Cause::ThisRecord,
        // All faults of a statement share one code.
        _ => {
            let words = error.to_string();
            let is_syntax = words.starts_with("near ") && words.contains("syntax error");
            (is_syntax || words.starts_with("no such table")).then_some(Cause::EveryRecord)?
        }
    })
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
    let ours = Error::new(kind(&error), message).with_cause(cause(&error));
    let code = error.sqlite_error().map(|failure| failure.extended_code);
    ours.with_optional_code(code).with_source(error)
}
