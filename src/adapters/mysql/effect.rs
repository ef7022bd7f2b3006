//! What a statement's words announce. It is grounds for refusing one or for taking more care with
//! it. A function, trigger or view can do anything unannounced, so only `reset = "dirty"` skips a
//! reset on these grounds.

use std::iter;

use crate::adapters::sql::is_among;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Effect {
    /// It runs inside a transaction, and is undone if it fails.
    Ordinary,
    /// It runs inside a transaction, and changes what the holder's later statements mean.
    Configures,
    /// It begins or ends a transaction, or moves within one.
    Controls,
    /// The server commits before it runs.
    Commits,
    /// It runs other statements, which may do any of that.
    Unknown,
}

impl Effect {
    pub(super) fn of(sql: &str) -> Self {
        use Effect::{Commits, Configures, Controls, Ordinary, Unknown};
        let (first, rest) = verb(sql);
        let has = |within, any| rest.clone().take(within).any(|word| is_among(word, any));
        match &*first.to_ascii_lowercase() {
            "select" | "insert" | "update" | "delete" | "replace" | "with" | "values" | "table"
            | "do" | "show" | "explain" | "describe" | "desc" | "checksum" | "kill" | "prepare"
            | "deallocate" | "handler" | "" => Ordinary,
            "begin" if has(1, &["not"]) => Unknown,
            "start" if has(1, &["transaction"]) => Controls,
            "begin" | "commit" | "rollback" | "savepoint" | "release" | "xa" => Controls,
            "set" if has(usize::MAX, &["autocommit"]) => Controls,
            "set" if has(1, &["password", "default"]) => Commits,
            "set" | "use" => Configures,
            "create" if has(1, &["or"]) && has(3, &["temporary"]) => Configures,
            "create" | "drop" if has(1, &["temporary"]) => Configures,
            "load" if has(1, &["data", "xml"]) => Ordinary,
            "create" | "alter" | "drop" | "rename" | "truncate" | "grant" | "revoke"
            | "analyze" | "optimize" | "repair" | "check" | "cache" | "load" | "reset"
            | "install" | "uninstall" | "start" | "stop" | "change" | "lock" | "flush"
            | "backup" => Commits,
            _ => Unknown,
        }
    }
}

/// Whether the words show something that stays in the session.
pub(super) fn shows_state(sql: &str) -> bool {
    let (first, mut rest) = verb(sql);
    let by_verb = match Effect::of(sql) {
        Effect::Configures => true,
        Effect::Unknown => !is_among(first, &["call"]),
        Effect::Commits => is_among(first, &["lock", "flush", "backup"]),
        Effect::Ordinary | Effect::Controls => {
            is_among(first, &["prepare", "deallocate", "handler"])
        }
    };
    by_verb || rest.any(|word| is_among(word, &["@", "get_lock"]))
}

/// Whether the words show that it may delete or update rows.
pub(super) fn takes_rows(sql: &str) -> bool {
    let (first, rest) = verb(sql);
    crate::adapters::sql::takes_rows(iter::once(first).chain(rest))
}

/// The word that says what a statement does, and those after it.
fn verb(sql: &str) -> (&str, impl Iterator<Item = &str> + Clone) {
    let mut rest = words(sql);
    let mut first = rest.next().unwrap_or_default();
    // MariaDB's settings for one statement.
    while is_among(first, &["set"]) && is_among(rest.clone().next().unwrap_or(""), &["statement"]) {
        rest.find(|word| is_among(word, &["for"]));
        first = rest.next().unwrap_or_default();
    }
    (first, rest)
}

/// The words outside quotes and comments, and an `@` before each user variable, which may be named
/// like a keyword. What stands in `/*! */` is run, so it counts.
fn words(sql: &str) -> impl Iterator<Item = &str> + Clone {
    let is_letter = |byte: u8| byte.is_ascii_alphanumeric() || b"_$".contains(&byte) || byte > 127;
    let (bytes, mut at) = (sql.as_bytes(), 0);
    iter::from_fn(move || {
        loop {
            let (start, rest) = (at, bytes.get(at..)?);
            let run = |from: usize, holds: &dyn Fn(u8) -> bool| {
                from + rest[from..].iter().take_while(|byte| holds(**byte)).count()
            };
            match *rest {
                [] => return None,
                [b'@', b'@', ..] => at += 2,
                [b'@', ..] => {
                    at += 1;
                    return Some("@");
                }
                [b'#', ..] | [b'-', b'-', ..=b' ', ..] => at += run(1, &|byte| byte != b'\n'),
                [b'/', b'*', b'!', ..] => at += run(3, &|byte| byte.is_ascii_digit()),
                [b'/', b'*', b'M', b'!', ..] => at += run(4, &|byte| byte.is_ascii_digit()),
                [b'/', b'*', ..] => at += sql[at + 2..].find("*/")? + 4,
                [quote @ (b'\'' | b'"' | b'`'), ..] => {
                    at += 1;
                    while *bytes.get(at)? != quote {
                        at += 1 + usize::from(bytes[at] == b'\\' && quote != b'`');
                    }
                    at += 1;
                }
                [byte, ..] if is_letter(byte) => {
                    at += run(1, &is_letter);
                    return Some(&sql[start..at]);
                }
                _ => at += 1,
            }
        }
    })
}
