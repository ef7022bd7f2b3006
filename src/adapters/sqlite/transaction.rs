//! Transaction control has no place in a get or put: the reset that follows would undo it, and
//! the writes that were meant to go together would commit one by one. In a scope it would end the
//! scope's own transaction.

use crate::Result;
use crate::adapters::sql::{is_among, refused};

const CONTROL: [&str; 6] = ["BEGIN", "COMMIT", "END", "ROLLBACK", "SAVEPOINT", "RELEASE"];

/// Goes by the text, since the authorizer does not see a cached statement.
pub(super) fn refuse_control(sql: &str) -> Result<()> {
    let first = first_word(sql);
    match CONTROL.iter().find(|word| word.eq_ignore_ascii_case(first)) {
        Some(word) => Err(refused(format!(
            "`{word}` is refused, because a get or put cannot begin or end a transaction or a \
             savepoint; use a scope (`Broker::scope`), which does that itself"
        ))),
        None => Ok(()),
    }
}

/// Whether it may delete or update rows. No view or built-in function of SQLite does.
pub(super) fn takes_rows(sql: &str) -> bool {
    let has =
        |any| (sql.split(|c: char| !c.is_alphanumeric() && c != '_')).any(|it| is_among(it, any));
    let changes = &["delete", "update"][..];
    match first_word(sql) {
        first if is_among(first, &["with"]) => has(changes) && has(&["returning"]),
        first => is_among(first, changes),
    }
}

/// Unlike PostgreSQL, SQLite skips a byte order mark, and its block comments do not nest.
fn first_word(mut sql: &str) -> &str {
    loop {
        sql = sql.trim_start_matches(|c: char| c.is_whitespace() || matches!(c, ';' | '\u{feff}'));
        let (comment, end) = match sql.split_at_checked(2) {
            Some(("--", comment)) => (comment, "\n"),
            Some(("/*", comment)) => (comment, "*/"),
            _ => break,
        };
        sql = comment.split_once(end).map_or("", |(_, rest)| rest);
    }
    let ends = |c: char| !c.is_alphanumeric() && c != '_';
    sql.split_once(ends).map_or(sql, |(word, _)| word)
}
