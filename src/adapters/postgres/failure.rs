//! Sorting the driver's errors into the engine's kinds and causes, and wording them.

use std::error::Error as StdError;
use std::fmt::Write;
use std::io;

use tokio_postgres::error::{DbError, Severity, SqlState};

use crate::adapters::tls;
use crate::{Cause, Error, ErrorKind};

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

/// What a report comes to, if it is the refusal of a request.
fn classify(report: &DbError) -> (ErrorKind, Option<Cause>) {
    use ErrorKind::{Overloaded, Request};
    // A function or a trigger may run for some records only.
    let is_outermost = report.where_().is_none();
    let (kind, cause) = match report.code().code() {
        "40001" => (Overloaded, Cause::SerializationFailure),
        "40P01" => (Overloaded, Cause::Deadlock),
        "55P03" => (Overloaded, Cause::LockTimeout),
        "57014" => (Overloaded, Cause::StatementTimeout),
        // Another conflict, or the server's disk, or its link to a foreign server.
        "40000" | "55006" | "72000" | "58000" | "58030" | "08000" | "08001" | "08003" | "08006" => {
            return (Overloaded, None);
        }
        code if code.starts_with("57") => return (Overloaded, None),
        code if code.starts_with("53") => (Overloaded, Cause::Exhausted),
        "25006" if is_outermost => (Request, Cause::ReadOnly),
        // No index for the key, no such table, no such schema.
        "42P10" | "42P01" | "3F000" if is_outermost => (Request, Cause::EveryRecord),
        // Syntax or no such function, in the statement and not in a value.
        "42601" | "42883" if report.position().is_some() => (Request, Cause::EveryRecord),
        // A policy for rows refuses with the code of a missing privilege.
        "42501" if report.routine() == Some("ExecWithCheckOptions") => (Request, Cause::ThisRecord),
        "42501" => (Request, Cause::EveryRecord),
        code if code.starts_with("22") || code.starts_with("23") => (Request, Cause::ThisRecord),
        _ => return (Request, None),
    };
    (kind, Some(cause))
}

pub(super) fn kind_of_refusal(error: &DriverError) -> ErrorKind {
    (error.as_db_error()).map_or(ErrorKind::Request, |report| classify(report).0)
}

/// The error of a request that the server turned down.
pub(super) fn refusal(prefix: &str, error: DriverError) -> Error {
    let (kind, cause) = (error.as_db_error()).map_or((ErrorKind::Request, None), classify);
    let words = describe(&error);
    let ours = Error::new(kind, format!("{prefix}{words}")).with_cause(cause);
    ours.with_optional_code(code(&error)).with_source(error)
}

pub(super) fn code(error: &DriverError) -> Option<&str> {
    error.code().map(SqlState::code)
}

/// Whether a change of the schema could be why a statement was refused.
pub(super) fn may_be_stale(error: &DriverError) -> bool {
    let class = code(error).and_then(|code| code.get(..2));
    is_refusal(error) && matches!(class, Some("0A" | "22" | "42" | "XX"))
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
    let ours = Error::new(kind, describe(&error));
    ours.with_optional_code(code(&error)).with_source(error)
}
