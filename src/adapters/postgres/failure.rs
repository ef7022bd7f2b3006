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

/// What a report comes to, if it is the refusal of a request. One without a cause is of the kind
/// that other data may not meet, such as a trigger's own exception.
fn classify(report: &DbError) -> (ErrorKind, Option<Cause>) {
    use Cause::{EveryRecord, ThisRecord};
    use ErrorKind::{OutcomeUnknown, Overloaded, Request};
    let code = report.code().code();
    let (kind, cause) = match (code.get(..2).unwrap_or(""), code) {
        // The server's state, which may pass.
        (_, "40001") => (Overloaded, Cause::SerializationFailure),
        (_, "40P01") => (Overloaded, Cause::Deadlock),
        (_, "55P03") => (Overloaded, Cause::LockTimeout),
        (_, "57014") => (Overloaded, Cause::StatementTimeout),
        // The statement needs more than a setting such as `temp_file_limit` allows it.
        (_, "53400") => (Request, EveryRecord),
        ("53", _) | (_, "HV001") => (Overloaded, Cause::Exhausted),
        // It gives out no transaction ids until a vacuum has freed some.
        (_, "54000")
            if matches!(
                report.routine(),
                Some("GetNewTransactionId" | "GetNewMultiXactId")
            ) =>
        {
            (Overloaded, Cause::Exhausted)
        }
        (_, "08007" | "40003") => return (OutcomeUnknown, None),
        (_, "08P01") => (Request, EveryRecord),
        // An operator, another conflict, the server's disk, or its link to a foreign server.
        ("08" | "57", _)
        | (_, "40000" | "55006" | "72000" | "58000" | "58030" | "HV00L" | "HV00M" | "HV00N") => {
            return (Overloaded, None);
        }

        // The data. A sequence that has run out is in their class, but fails any record.
        (_, "2200H") => (Request, EveryRecord),
        ("22" | "23" | "27" | "44", _) | (_, "40002") => (Request, ThisRecord),
        // A policy for rows refuses with the code of a missing privilege.
        (_, "42501") if report.routine() == Some("ExecWithCheckOptions") => (Request, ThisRecord),
        // A type may refuse its input with the code of any syntax, name or limit.
        ("0A" | "3F" | "42" | "54" | "XX", _) if is_of_input(report) => (Request, ThisRecord),
        // So may a function, as `to_tsquery` does. In a statement, these come with a position.
        (_, "42601" | "42602" | "42622") if report.position().is_none() => return (Request, None),
        // A value is too large or too deep, or the record's fields are not those to be given.
        (_, "54000" | "54001" | "42701" | "428C9") => return (Request, None),

        // The statement, the schema, the session or the server's files.
        (_, "25006") => (Request, Cause::ReadOnly),
        (_, "XX000") => (Request, Cause::ServerFault),
        (
            "03" | "0A" | "0B" | "0F" | "0L" | "0P" | "0Z" | "24" | "25" | "26" | "28" | "2B"
            | "2D" | "2F" | "34" | "3B" | "3D" | "3F" | "42" | "54" | "55" | "58" | "F0" | "HV"
            | "XX",
            _,
        )
        | (_, "38001" | "38002" | "38003" | "38004" | "39001" | "39P01" | "39P02" | "39P03") => {
            (Request, EveryRecord)
        }
        _ => return (Request, None),
    };
    (kind, Some(cause))
}

/// Whether the server was converting a parameter, or a column of a `COPY`.
fn is_of_input(report: &DbError) -> bool {
    report.where_().is_some_and(|context| {
        let is_column = |line: &str| line.starts_with("COPY ") && line.contains(", column ");
        context.contains("portal parameter $") || context.lines().any(is_column)
    })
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
            // No such database or conversion of its encoding, or wrong `options`.
            ("3D000" | "0A000" | "42883" | "42602" | "42601" | "42704" | "22023" | "55P02", _) => {
                ErrorKind::Settings
            }
            // PgBouncer has one code for everything.
            ("08P01", text) if text.contains("authentication failed") => ErrorKind::Authentication,
            ("08P01", text) if text.starts_with("no such database") => ErrorKind::Settings,
            ("08P01", text) if text.starts_with("unsupported startup") => ErrorKind::Settings,
            _ => ErrorKind::Connection,
        },
        (None, Some(io)) => tls::refusal(io).unwrap_or(ErrorKind::Connection),
        (None, None) => ErrorKind::Connection,
    };
    let ours = Error::new(kind, describe(&error));
    ours.with_optional_code(code(&error)).with_source(error)
}
