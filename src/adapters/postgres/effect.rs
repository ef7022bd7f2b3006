//! What a statement's text shows of its effect on the session.

use crate::adapters::sql::leading_keyword;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Effect {
    None,
    /// It may leave state behind. A wrong guess costs a reset and nothing else.
    Possible,
    /// Its whole purpose is state that outlives the transaction.
    Certain,
}

/// The functions, schema and clauses that make session state wherever they stand.
const SIGNS: &[&str] = &[
    "set_config",
    "pg_advisory_lock",
    "pg_advisory_lock_shared",
    "pg_try_advisory_lock",
    "pg_try_advisory_lock_shared",
    "pg_temp",
];

impl Effect {
    pub(super) fn of(sql: &str) -> Self {
        let sql = sql.to_ascii_lowercase();
        let mut rest = sql.as_str();
        let words: [_; 4] = std::array::from_fn(|_| {
            let word;
            (word, rest) = leading_keyword(rest);
            word
        });
        match words {
            ["set", "local" | "transaction" | "constraints", ..]
            | ["prepare", "transaction", ..] => Self::None,
            [
                "set" | "reset" | "listen" | "prepare" | "declare" | "load",
                ..,
            ]
            | ["create", "temp" | "temporary", ..]
            | ["create", "local" | "global", "temp" | "temporary", _]
            | ["create", "or", "replace", "temp" | "temporary"] => Self::Certain,
            // These undo what `on_connect` did, or run statements of their own.
            ["discard" | "deallocate" | "unlisten" | "do", ..] => Self::Possible,
            _ if shows_a_sign(&sql) => Self::Possible,
            _ => Self::None,
        }
    }
}

fn shows_a_sign(sql: &str) -> bool {
    let words = sql.split(|c: char| !c.is_alphanumeric() && c != '_');
    let mut previous = "";
    words.filter(|word| !word.is_empty()).any(|word| {
        let follows_into = std::mem::replace(&mut previous, word) == "into";
        SIGNS.contains(&word) || (follows_into && matches!(word, "temp" | "temporary"))
    })
}

/// Whether the statement begins with one of `keywords`.
pub(super) fn begins_with(sql: &str, keywords: &[&str]) -> bool {
    let (first, _) = leading_keyword(sql);
    keywords.iter().any(|word| word.eq_ignore_ascii_case(first))
}
