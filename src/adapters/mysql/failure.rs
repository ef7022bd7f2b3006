//! Sorting the driver's errors into the engine's kinds and causes, and wording them.

use std::error::Error as _;
use std::{io, iter};

use mysql_async::{DriverError, Error as Failure, IoError, ServerError};

use super::params::Params;
use crate::adapters::bad_setting;
use crate::adapters::tls;
use crate::{Cause, Error, ErrorKind};

pub(super) const DEADLOCK: u16 = 1213;

/// The most that the driver reads as one row, or sends as one statement.
pub(super) const LARGEST_PACKET: usize = 64 << 20;

pub(super) const COMMIT_IN_DOUBT: &str = "the commit failed, and its outcome is unknown";

/// Whether the server has closed the connection, or said that it is about to: at shutdown, for a
/// fault of the network, for `KILL` or for idleness.
pub(super) fn ends_session(error: &Failure) -> bool {
    match error {
        Failure::Server(report) => {
            matches!(
                report.code,
                1053 | 1152 | 1154..=1161 | 1927 | 2006 | 2013 | 3169 | 4031
            )
        }
        Failure::Io(_) => true,
        _ => false,
    }
}

/// Whether the server turned a request down and stays ready for the next.
pub(super) fn is_refusal(error: &Failure) -> bool {
    matches!(error, Failure::Server(_)) && !ends_session(error)
}

/// Tells the server's state, the data and the statement apart. Most of the server's errors have the
/// SQLSTATE `HY000` and are no record's fault, so those that are must be listed.
pub(super) fn classify(error: &Failure) -> (ErrorKind, Option<Cause>) {
    use ErrorKind::{OutcomeUnknown, Overloaded, Request};
    let Failure::Server(report) = error else {
        return (Request, None);
    };
    let (kind, cause) = match report.code {
        _ if ends_session(error) => return (Request, None),

        // The server's state, which may pass.
        1020 | 3101 => (Overloaded, Cause::SerializationFailure),
        DEADLOCK | 1614 | 3058 | 3132 => (Overloaded, Cause::Deadlock),
        1205 | 1613 | 3133 | 3572 => (Overloaded, Cause::LockTimeout),
        // In MariaDB and in MySQL.
        1969 | 3024 => (Overloaded, Cause::StatementTimeout),
        // It cannot write, as to a full disk.
        1 | 3 | 1004 | 1021 | 1026 | 1030 | 1114 | 1811 | 1878 | 3019 | 3675
        // It is out of memory, files, locks, threads, connections, statements or transactions, or
        // the user of a quota.
        | 5 | 23 | 1037 | 1040 | 1041 | 1135 | 1203 | 1206 | 1226 | 1461 | 1637 | 3015 | 3044 | 3985 => {
            (Overloaded, Cause::Exhausted)
        }
        // It is offline, or a cluster's node or a federated server is not ready.
        1047 | 1297 | 1429 | 3032 | 3168 | 3781..=3783 | 6400 => (Overloaded, Cause::Unavailable),
        // It cannot lock, open or read a file.
        2 | 1015 | 1016 | 1024 | 1027 | 1810
        // Another session has changed a table's definition meanwhile, or killed the statement or its lock.
        | 1412 | 1615 | 1317 | 1689 | 3177 => return (Overloaded, None),
        // One engine failed to commit, and the server goes on with the others and the binary log.
        1180 => return (OutcomeUnknown, None),
        1105 | 1296 | 1430 | 1815 => (Request, Cause::ServerFault),
        1036 | 1207 | 1223 | 1792 | 1874 | 1881 | 3989 => (Request, Cause::ReadOnly),

        // `AUTO_INCREMENT` has run out, or a column's name is ambiguous. Their SQLSTATEs are of data.
        167 | 1052 => (Request, Cause::EveryRecord),
        // A value is missing, cut short, malformed or too large.
        1118 | 1153 | 1162 | 1256 | 1258 | 1259 | 1261..=1265 | 1298..=1301 | 1364 | 1366 | 1411
        | 1423 | 1470 | 1525 | 1713 | 1916..=1922 | 1958 | 1977 | 3751 | 3752 | 3854 | 3988 | 4074
        // The same of JSON, a geometry or a vector.
        | 3033..=3043 | 3055 | 3069..=3073 | 3134 | 3142 | 3548 | 3643 | 3905 | 3906 | 3934
        | 4035..=4040 | 4048..=4050 | 6136..=6138
        // It fails a check, has no partition, or is given for a generated column.
        | 1369 | 3819 | 1526 | 1591 | 1748 | 1906 | 3105 => (Request, Cause::ThisRecord),
        // Fewer records may fit the transaction or the statement.
        1197 | 1390 | 1705 | 3100 | 3231
        // Other values may pass: the fields, a subquery's rows, a function's arguments, a pattern,
        // a comparison, a cascade, or a `SIGNAL`.
        | 1110 | 1172 | 1210 | 1242 | 1139 | 3684..=3700 | 1267 | 1270 | 1271 | 3064 | 4078 | 4079
        | 3045..=3051 | 3008 | 1642..=1644 => return (Request, None),
        _ => match report.state.get(..2).unwrap_or("HY") {
            "22" | "23" => (Request, Cause::ThisRecord),
            // The statement, the schema, a privilege, a setting or a damaged table.
            "08" | "0A" | "0K" | "21" | "24" | "25" | "28" | "2F" | "35" | "3D" | "42" | "HY" | "XA" => {
                (Request, Cause::EveryRecord)
            }
            // A `SIGNAL` with a number of its own.
            _ => return (Request, None),
        },
    };
    (kind, Some(cause))
}

/// Whether a request was turned down, by the server or before it was sent.
pub(super) fn was_refused(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Request | ErrorKind::Overloaded)
}

/// Whether the whole server takes no writes. A read-only transaction or session has another code.
pub(super) fn is_read_only(code: u16, words: &str) -> bool {
    // The first is for any option that prevents a statement, and names it in every language.
    (code == 1290 && words.contains("read-only")) || code == 1836
}

/// Whether the user lacks a privilege on a database, a table or a column.
pub(super) fn is_denied(code: u16) -> bool {
    matches!(code, 1044 | 1142 | 1143)
}

/// Whether a row was beyond [`LARGEST_PACKET`]. The driver does not export the type of this error.
fn is_too_large(error: &Failure) -> bool {
    let words = "larger than max_allowed_packet";
    matches!(error, Failure::Io(IoError::Io(error)) if error.to_string().contains(words))
}

/// A put that was given up at a row that is too large has run, in part or in full.
pub(super) fn of_put(error: Error) -> Error {
    let mut causes = iter::successors(error.source(), |&cause| cause.source());
    if !causes.any(|cause| cause.downcast_ref().is_some_and(is_too_large)) {
        return error;
    }
    let message = format!("the put's outcome is unknown, because {error}");
    Error::new(ErrorKind::OutcomeUnknown, message).caused_by(error)
}

/// What the server said, among an error's causes.
pub(super) fn report(error: &Error) -> Option<&ServerError> {
    iter::successors(error.source(), |&cause| cause.source()).find_map(|cause| cause.downcast_ref())
}

pub(super) fn code(error: &Error) -> Option<u16> {
    report(error).map(|report| report.code)
}

fn describe(error: &Failure) -> String {
    match error {
        Failure::Server(e) => format!("{} (error {}, SQLSTATE {})", e.message, e.code, e.state),
        Failure::Io(IoError::Io(error)) => error.to_string(),
        Failure::Io(IoError::Tls(error)) => error.to_string(),
        Failure::Driver(error) => error.to_string(),
        _ => error.to_string(),
    }
}

pub(super) fn of_request(lost: ErrorKind, error: Failure) -> Error {
    if is_too_large(&error) {
        let message = "a row of the reply is larger than 64 MiB; select a long value in pieces, \
            with SUBSTRING";
        let refusal = Error::new(ErrorKind::Request, message).with_retry_safe(false);
        return refusal.with_source(error);
    }
    let (cause, (refusal, why)) = (describe(&error), classify(&error));
    let (kind, message) = match &error {
        _ if is_refusal(&error) => match refusal {
            kind @ ErrorKind::OutcomeUnknown => (kind, format!("{COMMIT_IN_DOUBT}: {cause}")),
            kind => (kind, cause),
        },
        Failure::Driver(DriverError::LocalInfile(_)) => (
            ErrorKind::Request,
            "LOAD DATA LOCAL is off, since it lets a server read any file; put records".to_owned(),
        ),
        Failure::Driver(DriverError::Params(_) | DriverError::MixedParams) => (
            ErrorKind::Request,
            "arguments go by position, so write `?` in place of `:name`; if that is inside quotes, \
             put a space between any `-` or `/` and a quote that follows it"
                .to_owned(),
        ),
        _ if lost == ErrorKind::OutcomeUnknown => (
            lost,
            format!("the reply was lost, so the outcome is unknown: {cause}"),
        ),
        _ => (lost, format!("the connection failed: {cause}")),
    };
    let ours = Error::new(kind, message).with_source(error);
    let code = code(&ours);
    ours.with_optional_code(code).with_cause(why)
}

pub(super) fn of_connect(params: &Params, error: Failure) -> Error {
    use ErrorKind::{Authentication, Connection, Settings};
    let (kind, hint) = match &error {
        Failure::Server(report) => match report.code {
            // The password, the database's grants, the host, the plugin, or the account's state.
            1044 | 1045 | 1129 | 1130 | 1251 | 1275 | 1524 | 1698 | 1820 | 1862 | 3118 | 3955
            | 4150 | 4151 | 6126 | 6127 => (Authentication, ""),
            // No such database, or TLS is required.
            1049 | 1102 | 3159 => (Settings, ""),
            _ => (Connection, ""),
        },
        Failure::Io(IoError::Io(error)) => of_handshake(error),
        Failure::Io(IoError::Tls(_)) => (Settings, ""),
        Failure::Driver(DriverError::NoClientSslFlagFromServer) => {
            let endpoint = &params.endpoint;
            return bad_setting(format!("{endpoint} offers no TLS, and the URL requires it"));
        }
        Failure::Driver(DriverError::CleartextPluginDisabled) => {
            (Authentication, "; set `enable-cleartext-plugin=true`")
        }
        Failure::Driver(
            DriverError::UnknownAuthPlugin { .. } | DriverError::MysqlOldPasswordDisabled,
        ) => (Authentication, ""),
        _ => (Connection, ""),
    };
    let (endpoint, cause) = (&params.endpoint, describe(&error));
    let ours = Error::new(kind, format!("{endpoint}: {cause}{hint}")).with_source(error);
    let code = code(&ours);
    ours.with_optional_code(code)
}

fn of_handshake(error: &io::Error) -> (ErrorKind, &'static str) {
    match tls::refusal(error) {
        Some(ErrorKind::Settings) => (
            ErrorKind::Settings,
            "; name its authority with `ssl-ca` and any other name that it has with \
             `ssl-server-name`, or encrypt without a check with `ssl-mode=REQUIRED`",
        ),
        kind => (kind.unwrap_or(ErrorKind::Connection), ""),
    }
}
