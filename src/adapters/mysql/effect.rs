//! What a statement does beyond its rows, as far as its words show.

use std::iter;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Effect {
    pub(super) transaction: OnTransaction,
    pub(super) changes_session: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum OnTransaction {
    /// It runs inside one, and is undone if it fails.
    Nothing,
    /// It begins or ends one, or moves within one.
    Controls,
    /// The server commits before it runs.
    Commits,
    /// It runs other statements, which may do any of that.
    Unknown,
}

impl Effect {
    pub(super) fn of(sql: &str) -> Self {
        use OnTransaction::{Commits, Controls, Nothing, Unknown};
        let mut rest = words(sql);
        let mut first = rest.next().unwrap_or_default();
        // MariaDB's settings for one statement.
        while is(first, &["set"]) && rest.clone().next().is_some_and(|w| is(w, &["statement"])) {
            rest.find(|word| is(word, &["for"]));
            first = rest.next().unwrap_or_default();
        }
        let has = |within, any| rest.clone().take(within).any(|word| is(word, any));
        let (transaction, changes_session) = match &*first.to_ascii_lowercase() {
            "select" | "insert" | "update" | "delete" | "replace" | "with" | "values" | "table"
            | "do" | "show" | "explain" | "describe" | "desc" | "checksum" | "kill" | "" => {
                (Nothing, false)
            }
            "begin" if has(1, &["not"]) => (Unknown, true),
            "start" if has(1, &["transaction"]) => (Controls, false),
            "begin" | "commit" | "rollback" | "savepoint" | "release" | "xa" => (Controls, false),
            "set" if has(usize::MAX, &["autocommit"]) => (Controls, false),
            "set" if has(1, &["password", "default"]) => (Commits, false),
            "set" | "use" | "prepare" | "deallocate" | "handler" => (Nothing, true),
            "create" if has(1, &["or"]) && has(3, &["temporary"]) => (Nothing, true),
            "create" | "drop" if has(1, &["temporary"]) => (Nothing, true),
            "load" if has(1, &["data", "xml"]) => (Nothing, false),
            "lock" | "flush" | "backup" => (Commits, true),
            "create" | "alter" | "drop" | "rename" | "truncate" | "grant" | "revoke"
            | "analyze" | "optimize" | "repair" | "check" | "cache" | "load" | "reset"
            | "install" | "uninstall" | "start" | "stop" | "change" => (Commits, false),
            "call" => (Unknown, false),
            _ => (Unknown, true),
        };
        Self {
            transaction,
            changes_session: changes_session || rest.any(|word| is(word, &["@", "get_lock"])),
        }
    }
}

fn is(word: &str, any: &[&str]) -> bool {
    any.iter().any(|one| word.eq_ignore_ascii_case(one))
}

/// The words outside quotes and comments, and an `@` for each user variable. What stands in
/// `/*! */` is run, so it counts.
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
