//! What a statement's text shows of its effects. It is only ever a reason to refuse or to doubt.

use super::tokens::tokens;
use crate::adapters::sql::is_among;

/// The functions that take a lock for the session.
const LOCKS: &[&str] = &[
    "pg_advisory_lock",
    "pg_advisory_lock_shared",
    "pg_try_advisory_lock",
    "pg_try_advisory_lock_shared",
];

/// Whether a statement of `sql` has no other purpose than state that outlives its transaction.
pub(super) fn changes_the_session(sql: &str) -> bool {
    let sql = sql.to_ascii_lowercase();
    let tokens: Vec<_> = tokens(&sql).collect();
    tokens.split(|token| *token == ";").any(|tokens| {
        let words: [_; 4] = std::array::from_fn(|at| tokens.get(at).copied().unwrap_or(""));
        match words {
            ["set", _, ".", _] => true,
            ["set", "local" | "transaction" | "constraints", ..]
            | ["prepare", "transaction", ..] => false,
            [
                "set" | "reset" | "listen" | "prepare" | "declare" | "load",
                ..,
            ]
            | ["create", "temp" | "temporary", ..]
            | ["create", "local" | "global", "temp" | "temporary", _]
            | ["create", "or", "replace", "temp" | "temporary"] => true,
            _ => makes_a_lasting_call(tokens),
        }
    })
}

/// Whether it takes a lock for the session, or calls a `set_config` that is not plainly local.
fn makes_a_lasting_call(tokens: &[&str]) -> bool {
    let mut calls = Vec::new();
    tokens.windows(2).any(|pair| match *pair {
        [name, "("] => {
            let name = name.trim_matches('"');
            calls.push(name);
            LOCKS.contains(&name)
        }
        [last, ")"] => {
            calls.pop() == Some("set_config") && !matches!(last, "true" | "'true'" | "'t'" | "'on'")
        }
        _ => false,
    })
}

/// Whether the statement begins or ends a transaction, or a part of one.
pub(super) fn controls_a_transaction(sql: &str) -> bool {
    let [first, second] = leading_words(sql);
    match first.to_ascii_lowercase().as_str() {
        "begin" | "start" | "end" | "abort" | "savepoint" | "release" => true,
        // The second phase of a two-phase commit does stand alone.
        "commit" | "rollback" => !second.eq_ignore_ascii_case("prepared"),
        "prepare" => second.eq_ignore_ascii_case("transaction"),
        _ => false,
    }
}

/// Whether the statement may have committed part of its work by the time that it fails.
pub(super) fn commits_in_steps(sql: &str) -> bool {
    let is_concurrent = || tokens(sql).any(|token| token.eq_ignore_ascii_case("concurrently"));
    begins_with(sql, &["call", "do"])
        || (begins_with(sql, &["create", "drop", "reindex", "alter"]) && is_concurrent())
}

/// Whether the statement begins with one of `keywords`.
pub(super) fn begins_with(sql: &str, keywords: &[&str]) -> bool {
    is_among(leading_words(sql)[0], keywords)
}

/// Past comments and empty statements.
fn leading_words(sql: &str) -> [&str; 2] {
    let mut words = tokens(sql).filter(|token| *token != ";");
    [(); 2].map(|()| words.next().unwrap_or(""))
}

#[test]
fn the_leading_words_lie_past_comments() {
    assert_eq!(
        leading_words("-- é\n ;/* é /* */ one */ two("),
        ["two", "("]
    );
    assert_eq!(leading_words("/* open é"), ["", ""]);
}
