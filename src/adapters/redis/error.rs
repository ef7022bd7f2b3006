//! The server's and the driver's errors, in the engine's kinds.

use redis::{RedisError, ServerError};

use super::tree::Unread;
use crate::{Cause, Error, ErrorKind};

/// All that twemproxy says when it cannot reach its server, and when it loses it on the way.
const NOT_FORWARDED: &[&str] = &["Connection refused"];
const NOT_ANSWERED: &[&str] = &[
    "Broken pipe",
    "Connection reset by peer",
    "Connection timed out",
    "Host is down",
    "Network is unreachable",
    "No route to host",
    "unknown",
];

/// How the refusals begin that no other arguments would mend. They have no code of their own.
const WRONG_COMMAND: &[&str] = &[
    "unknown command",
    "unknown subcommand",
    "Unknown subcommand",
    "syntax error",
    "wrong number of arguments",
    "Error compiling script",
    "Function not found",
    "ACL failure in script",
    "The user executing the script",
];

/// An error line as the driver's type, fit to be shown.
pub(super) fn from_server(line: &[u8]) -> ServerError {
    let line = String::from_utf8_lossy(line);
    // The server quotes the arguments of a command that it does not know, even a password.
    let line = line
        .split(", with args beginning with")
        .next()
        .unwrap_or("");
    let line = line.replace(char::is_control, " ");
    // The driver's parser is the only way to make one.
    match redis::parse_redis_value(format!("-{line}\r\n").as_bytes()) {
        Ok(redis::Value::ServerError(error)) => error,
        _ => unreachable!("a `-` and one line of UTF-8 is an error"),
    }
}

/// The error as the server wrote it. The driver's `Display` renames the code.
pub(super) fn wording(error: &ServerError) -> String {
    match error.details() {
        Some(details) => format!("{} {details}", error.code()),
        None => error.code().to_owned(),
    }
}

pub(super) fn code_kind(code: &str, details: Option<&str>) -> ErrorKind {
    match (code, details.unwrap_or("")) {
        ("NOAUTH" | "WRONGPASS" | "DENIED", _) => ErrorKind::Authentication,
        // The server runs nothing for now, and a new connection waits until it does.
        ("LOADING" | "BUSY" | "MASTERDOWN", _) => ErrorKind::Connection,
        ("ERR", text) if text.starts_with("max number of clients") => ErrorKind::Connection,
        // It takes no writes until it has memory, a disk or replicas again.
        ("OOM" | "MISCONF" | "NOREPLICAS", _) => ErrorKind::Overloaded,
        // It answers a ping, while its cluster lacks a node or moves the key's slot.
        ("CLUSTERDOWN" | "TRYAGAIN", _) => ErrorKind::Overloaded,
        ("ERR", text) if NOT_FORWARDED.contains(&text) => ErrorKind::Overloaded,
        ("ERR", text) if NOT_ANSWERED.contains(&text) => ErrorKind::OutcomeUnknown,
        _ => ErrorKind::Request,
    }
}

fn cause(code: &str, details: &str) -> Option<Cause> {
    Some(match code {
        "READONLY" => Cause::ReadOnly,
        "OOM" => Cause::Exhausted,
        "CLUSTERDOWN" | "TRYAGAIN" | "NOREPLICAS" => Cause::Unavailable,
        "ERR" if NOT_FORWARDED.contains(&details) || NOT_ANSWERED.contains(&details) => {
            Cause::Unavailable
        }
        "NOPERM" | "NOSCRIPT" | "NOGROUP" | "CROSSSLOT" | "MOVED" | "ASK" | "REDIRECT" => {
            Cause::EveryRecord
        }
        // A record without fields makes this one too short.
        _ if details.starts_with("wrong number of arguments for 'xadd'") => return None,
        "ERR" if WRONG_COMMAND.iter().any(|words| details.starts_with(words)) => Cause::EveryRecord,
        _ => return None,
    })
}

/// An error in these words, with the code and the cause of the server's if it is one.
pub(super) fn reported(kind: ErrorKind, message: String, error: RedisError) -> Error {
    let ours = Error::new(kind, message);
    // A script may begin its error with any word, which is then no code.
    let is_code = |word: &&str| word.bytes().all(|byte| byte.is_ascii_uppercase());
    match error.code().filter(is_code) {
        Some(code @ ("LOADING" | "BUSY" | "MASTERDOWN")) if kind != ErrorKind::Request => {
            ours.with_code(code).with_cause(Cause::Unavailable)
        }
        Some(code) => (ours.with_code(code)).with_cause(cause(code, error.detail().unwrap_or(""))),
        None => ours,
    }
    .with_source(error)
}

/// Whether a write was refused because the server is a replica. The code alone could be a script's
/// own, and `EXEC` and older servers' scripts wrap the refusal in another error.
pub(super) fn is_read_only(error: &ServerError) -> bool {
    let details = error.details().unwrap_or("");
    let names_the_role = details.contains("replica") || details.contains("slave");
    match error.code() {
        // The second ends a blocked command when its server becomes a replica.
        "READONLY" | "UNBLOCKED" => names_the_role,
        "EXECABORT" => names_the_role && details.contains("READONLY"),
        _ => details.starts_with("Error running script") && details.contains("-READONLY You"),
    }
}

/// Whether a script failed for the state that the server is in. `LOADING` or `BUSY` alone could be
/// the script's own word, and older servers wrap a command's refusal in another error.
pub(super) fn is_outage(error: &ServerError) -> bool {
    let details = error.details().unwrap_or("");
    let has_any = |words: &[&str]| words.iter().any(|word| details.contains(*word));
    match error.code() {
        "OOM" | "MISCONF" | "NOREPLICAS" | "MASTERDOWN" | "CLUSTERDOWN" | "TRYAGAIN" => true,
        "ERR" if NOT_FORWARDED.contains(&details) => true,
        "LOADING" | "BUSY" => has_any(&["is loading the dataset", "is busy running"]),
        _ => {
            details.starts_with("Error running script")
                && has_any(&["-OOM ", "-MISCONF ", "-NOREPLICAS "])
        }
    }
}

pub(super) fn kind(error: &RedisError) -> ErrorKind {
    match error.code() {
        Some(code) => code_kind(code, error.detail()),
        None if error.is_io_error() => ErrorKind::OutcomeUnknown,
        None => ErrorKind::Request,
    }
}

pub(super) fn from_driver(error: RedisError) -> Error {
    let message = match (ServerError::try_from(error.clone()), error.detail()) {
        (Ok(error), _) => wording(&error),
        (Err(_), Some(detail)) => detail.to_owned(),
        (Err(_), None) => error.to_string(),
    };
    reported(kind(&error), message, error)
}

impl From<Unread> for RedisError {
    fn from(unread: Unread) -> Self {
        match unread {
            Unread::Lost(error) => error.into(),
            Unread::Beyond(limit) => (redis::ErrorKind::Parse, "not read", limit).into(),
        }
    }
}
