//! The driver's errors as ours.

use rusqlite::{ErrorCode, ffi};

use crate::{Error, ErrorKind};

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

pub(super) fn convert(error: rusqlite::Error) -> Error {
    convert_in("", error)
}

/// `context` goes before the message as it is.
pub(super) fn convert_in(context: &str, error: rusqlite::Error) -> Error {
    // This variant holds the whole statement, and that may hold a secret.
    if let rusqlite::Error::SqlInputError { error, msg, .. } = error {
        return convert_in(context, rusqlite::Error::SqliteFailure(error, Some(msg)));
    }
    let message = match error.sqlite_error() {
        Some(failure) if has_moved(failure) => format!("{context}{MOVED}"),
        Some(failure) if failure.code == ErrorCode::DatabaseBusy => format!("{context}{LOCKED}"),
        Some(failure) if failure.code == ErrorCode::ReadOnly => format!(
            "{context}{error}; check for `mode=ro` in the URL, and the permissions of the file \
             and its folder"
        ),
        Some(failure) if failure.code == ErrorCode::OutOfMemory => {
            format!("{context}{error}; SQLite has reached its limit for this process")
        }
        Some(failure) if failure.code == ErrorCode::TooBig => {
            format!("{context}{error}; {}", super::size::LIMITS)
        }
        Some(failure) if failure.code == ErrorCode::AuthorizationForStatementDenied => {
            // Our authorizer denies no read. The driver does, when it cannot pass a name on to it.
            match error.to_string().starts_with("access to ") {
                true => format!("{context}{error}, because that name is not UTF-8"),
                false => format!("{context}{error}{}", super::confinement::REFUSAL),
            }
        }
        _ => format!("{context}{error}"),
    };
    Error::new(kind(&error), message).with_source(error)
}
