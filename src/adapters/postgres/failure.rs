//! Sorting the driver's errors into the engine's kinds, and wording them.

use std::error::Error as StdError;
use std::fmt::Write;
use std::{io, iter};

use tokio_postgres::error::{DbError, Severity, SqlState};

use crate::adapters::tls;
use crate::{Error, ErrorKind};

type DriverError = tokio_postgres::Error;

/// Whether the server turned a request down and stays ready for the next.
pub(super) fn is_refusal(error: &DriverError) -> bool {
    error.as_db_error().is_some_and(|error| {
        let fatal = matches!(
            error.parsed_severity(),
            Some(Severity::Fatal | Severity::Panic)
        );
        // A pooler that has lost its server says so in class 08, from no source file.
        let pooler = error.code().code().starts_with("08") && error.file().is_none();
        !fatal && !pooler
    })
}

/// Whether the cause is the state that the server is in, and not the request.
pub(super) fn is_passing(error: &DriverError) -> bool {
    error.code().is_some_and(|code| match code.code() {
        // A conflict with another transaction, or a lock or an object that one holds.
        "40000" | "40001" | "40P01" | "55006" | "55P03" | "72000" => true,
        // Its disk, or its link to a foreign server.
        "58000" | "58030" | "08000" | "08001" | "08003" | "08006" => true,
        // It is out of room or memory, or the statement was cancelled or ran out of time.
        code => code.starts_with("53") || code.starts_with("57"),
    })
}

pub(super) fn kind_of_refusal(error: &DriverError) -> ErrorKind {
    match is_passing(error) {
        true => ErrorKind::Overloaded,
        false => ErrorKind::Request,
    }
}

/// The error of a request that the server turned down.
pub(super) fn refusal(prefix: &str, error: DriverError) -> Error {
    worded(kind_of_refusal(&error), prefix, error)
}

/// Whether a change of the schema could be why a statement was refused.
pub(super) fn may_be_stale(error: &DriverError) -> bool {
    let class = error.code().and_then(|code| code.code().get(..2));
    is_refusal(error) && matches!(class, Some("0A" | "22" | "42" | "XX"))
}

/// The SQLSTATE among an error's causes.
pub(super) fn code(error: &Error) -> Option<&SqlState> {
    let mut causes = iter::successors(error.source(), |&cause| cause.source());
    causes.find_map(|cause| Some(cause.downcast_ref::<DbError>()?.code()))
}

pub(super) fn reworded(kind: ErrorKind, message: String, error: Error) -> Error {
    Error::new(kind, message).with_source(error)
}

pub(super) fn worded(kind: ErrorKind, prefix: &str, error: DriverError) -> Error {
    Error::new(kind, format!("{prefix}{}", describe(&error))).with_source(error)
}

pub(super) fn describe(error: &DriverError) -> String {
    match (error.as_db_error(), error.source()) {
        (Some(error), _) => describe_report(error),
        (None, Some(cause)) => format!("{error}: {cause}"),
        (None, None) => error.to_string(),
    }
}

fn describe_report(error: &DbError) -> String {
    let mut text = format!("{} (SQLSTATE {})", error.message(), error.code().code());
    let pooler = (error.message().starts_with("prepared statement \"s")).then_some(
        "behind a pooler such as PgBouncer, leave `pooler` unset or set it to \"transaction\"",
    );
    for (label, part) in [
        ("detail", error.detail()),
        ("hint", error.hint().or(pooler)),
    ] {
        if let Some(part) = part {
            let _ = write!(text, "\n  {label}: {part}");
        }
    }
    text
}

/// The number, from 0, of the parameter whose text the server could not convert.
pub(super) fn parameter(error: &DriverError) -> Option<usize> {
    let context = error.as_db_error()?.where_()?;
    let (_, after) = context.split_once("portal parameter $")?;
    let digits = after.split(|c: char| !c.is_ascii_digit()).next()?;
    digits.parse::<usize>().ok()?.checked_sub(1)
}

pub(super) fn of_connect(error: DriverError) -> Error {
    let io = error
        .source()
        .and_then(|cause| cause.downcast_ref::<io::Error>());
    let kind = match (error.as_db_error(), io) {
        (Some(report), _) => match (report.code().code(), report.message()) {
            ("28000" | "28P01" | "42501", _) => ErrorKind::Authentication,
            // No such database, or wrong `options`.
            ("3D000" | "42601" | "42704" | "22023" | "55P02", _) => ErrorKind::Settings,
            // PgBouncer has one code for everything.
            ("08P01", text) if text.contains("authentication failed") => ErrorKind::Authentication,
            ("08P01", text) if text.starts_with("no such database") => ErrorKind::Settings,
            ("08P01", text) if text.starts_with("unsupported startup") => ErrorKind::Settings,
            _ => ErrorKind::Connection,
        },
        (None, Some(io)) => tls::refusal(io).unwrap_or(ErrorKind::Connection),
        // The driver keeps its kinds private. What has a cause of another type is its own verdict
        // on the exchange of credentials: no password, no channel binding, an unknown method.
        (None, None) if error.source().is_some() => ErrorKind::Authentication,
        (None, None) => ErrorKind::Connection,
    };
    worded(kind, "", error)
}
