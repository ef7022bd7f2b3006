//! The commands that only a resource's owner may send through the server.

use crate::BoxError;

/// Redis gives its password or its address to any login that has not been denied these.
const TELLTALES: &[&str] = &[
    "acl",
    "client",
    "cluster",
    "config",
    "debug",
    "failover",
    "info",
    "migrate",
    "module",
    "replicaof",
    "role",
    "shutdown",
    "slaveof",
    "slowlog",
];

pub(super) fn check(what: &str) -> Result<(), BoxError> {
    let command = what.split_ascii_whitespace().next().unwrap_or("");
    // Quotes and escapes could spell any command.
    let is_plain =
        (command.bytes()).all(|byte| byte.is_ascii_alphanumeric() || b"._".contains(&byte));
    let tells = (TELLTALES.iter()).any(|one| one.eq_ignore_ascii_case(command));
    if is_plain && !command.is_empty() && !tells {
        return Ok(());
    }
    let rule = "on a shared Redis, `what` begins with a command without quotes";
    Err(format!(
        "{rule}, and these are for its owner: {}",
        TELLTALES.join(", ")
    )
    .into())
}
