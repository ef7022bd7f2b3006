//! What a statement's text could reach, erring towards too much.
//!
//! A [`Reach`] does not tell code from quoted text or comments, since settings change how the server
//! reads those. Every run of letters counts as a name, and every `;` as the end of a statement.

use std::borrow::Cow;

use crate::adapters::postgres::tokens::tokens;
use crate::adapters::sql::is_among;

/// Longer statements are not worth a proof.
const LONGEST: usize = 4096;

/// Any of these could make a statement write.
const WRITES: &[&str] = &["insert", "update", "delete"];

/// The statements that only begin, end or look at a transaction.
const CONTROLS: &[&str] = &[
    "begin",
    "start",
    "commit",
    "end",
    "rollback",
    "abort",
    "savepoint",
    "release",
    "show",
];

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Reach {
    /// By the grammar alone, nothing that outlives its transaction.
    Transaction,
    /// It only reads, and all that it reaches has one of these names, is an operator that it
    /// spells, or is open to every query.
    Names(Vec<String>),
    /// The same for one statement that may change rows, and with what those names do when it does.
    Writes(Vec<String>),
    Anything,
}

impl Reach {
    pub(crate) fn of(sql: &str) -> Self {
        // The server folds other letters by its locale, and `U&"..."` spells a name in escapes.
        if sql.len() > LONGEST || !sql.is_ascii() || sql.contains("\"\"") || sql.contains("&\"") {
            return Self::Anything;
        }
        let lower = sql.to_ascii_lowercase();
        // How many `into` are no way to make a table.
        let (mut reads, mut statements, mut intos) = (false, 0, 0);
        for statement in lower
            .split(';')
            .filter(|text| !text.trim_ascii().is_empty())
        {
            let mut words = tokens(statement).filter(|token| *token != "(");
            statements += 1;
            match [(); 3].map(|()| words.next().unwrap_or("")) {
                [
                    "select" | "with" | "values" | "table" | "update" | "delete",
                    ..,
                ] => reads = true,
                ["insert", "into", _] => (reads, intos) = (true, 1),
                // In `SET local.x`, the word is part of a name.
                ["set", _, "." | ""] => return Self::Anything,
                // No rollback takes back the seed of `random()`.
                ["set", "local" | "transaction", _] if !lower.contains("seed") => {}
                [first, ..] if CONTROLS.contains(&first) => {}
                _ => return Self::Anything,
            }
        }
        if !reads {
            return Self::Transaction;
        }
        let mut names = Vec::new();
        for word in words(&lower) {
            let number = word.strip_prefix('$').unwrap_or(word);
            if !number.is_empty() && number.bytes().all(|byte| byte.is_ascii_digit()) {
                continue;
            }
            // The server may find a word's start inside `1into` or `$$a$$into`.
            if word.contains('$') || word.as_bytes()[0].is_ascii_digit() || word == "merge" {
                return Self::Anything;
            }
            names.push(word);
        }
        let writes = names.iter().any(|word| WRITES.contains(word));
        if (writes && statements > 1)
            || names.iter().filter(|word| **word == "into").count() > intos
        {
            return Self::Anything;
        }
        let between_quotes = sql
            .split('"')
            .skip(1)
            .take(sql.matches('"').count().max(1) - 1);
        names.extend(between_quotes);
        names.sort_unstable();
        names.dedup();
        let names = names.into_iter().map(str::to_owned).collect();
        if writes {
            Self::Writes(names)
        } else {
            Self::Names(names)
        }
    }
}

/// The statement with each whole number and quoted text blanked, so that one proof covers it whatever
/// its values. It stays as it is unless every setting would have the server find the same ones.
pub(super) fn without_values(sql: &str) -> Cow<'_, str> {
    let in_word = |byte: &u8| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | 0x80..);
    let (bytes, mut at, mut copied) = (sql.as_bytes(), 0, 0);
    let mut shape = String::with_capacity(sql.len().min(LONGEST));
    while let Some(rest @ [first, ..]) = bytes.get(at..) {
        let (length, blank) = match rest {
            [b'\'' | b'"', quoted @ ..] => {
                let end = quoted
                    .iter()
                    .position(|byte| byte == first || *byte == b'\\');
                match end.filter(|end| quoted[*end] == *first) {
                    Some(end) => (end + 2, (*first == b'\'').then_some("''")),
                    None => return sql.into(),
                }
            }
            [b'$', b'0'..=b'9', ..] => (
                1 + rest[1..].iter().copied().take_while(in_word).count(),
                None,
            ),
            [b'$' | b'\\', ..] | [b'-', b'-', ..] | [b'/', b'*', ..] => return sql.into(),
            _ if in_word(first) => {
                let word = &rest[..rest.iter().copied().take_while(in_word).count()];
                (
                    word.len(),
                    word.iter().all(u8::is_ascii_digit).then_some("0"),
                )
            }
            _ => (1, None),
        };
        if let Some(blank) = blank {
            shape.extend([&sql[copied..at], blank]);
            copied = at + length;
        }
        at += length;
        if shape.len() + (at - copied) > LONGEST {
            return sql.into();
        }
    }
    (shape + &sql[copied..]).into()
}

fn words(sql: &str) -> impl Iterator<Item = &str> {
    sql.split(|c: char| !c.is_ascii_alphanumeric() && c != '_' && c != '$')
        .filter(|word| !word.is_empty())
}

/// Whether it plainly changes which table a name stands for.
pub(super) fn changes_names(sql: &str) -> bool {
    let has = |wanted: &[&str]| words(sql).any(|word| is_among(word, wanted));
    let first = tokens(sql).next().unwrap_or("").to_ascii_lowercase();
    match &*first {
        "insert" | "update" | "delete" => false,
        _ => {
            (has(&["search_path", "schema"]) && has(&["set", "reset", "set_config"]))
                || (has(&["temp", "temporary", "pg_temp"]) && has(&["create", "into"]))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_name_that_the_server_could_read_is_listed() {
        let sql = r#"/* " */ (SELECT t.Fn, "My Fn"($1) FROM t LIMIT 10)"#;
        let Reach::Names(names) = Reach::of(sql) else {
            panic!("it only reads");
        };
        for name in ["fn", "My Fn", "t"] {
            assert!(names.iter().any(|one| one == name), "{name}: {names:?}");
        }
    }

    #[test]
    fn values_are_blanked_only_where_the_server_must_read_them_as_such() {
        let sql = r#"select t1.a, "1 'b'" from t1 where c = -12.5 and d in ('é''s;', $12, 3e4)"#;
        let shape = r#"select t1.a, "1 'b'" from t1 where c = -0.0 and d in ('''', $12, 3e4)"#;
        assert_eq!(without_values(sql), shape);
        for sql in [
            r"select '\', f(), '1'",
            "select 1 -- '\n, f() -- '",
            "select /* ' */ f() /* ' */",
            "select $a$'$a$, f(), $a$'$a$",
            "select a$1$, 'open",
        ] {
            assert_eq!(without_values(sql), sql);
        }
    }

    #[test]
    fn no_spelling_hides_a_statement_or_a_write() {
        for sql in [
            "select 1; set a.b = 1",
            "/* ; select */ set a.b = 1",
            "-- ; select\nlisten news",
            r"select '\'; listen news; --'",
            "select 1into temp t",
            "select $$ a$$into temp t",
            "select 1 as insert into temp t",
            "insert into t values (1); select 1 into temp u",
            "merge into t using u on true when matched then delete",
            r#"select U&"\0066"()"#,
            r#"select "a""b"()"#,
            "set local.tenant = 1",
            "set transaction /* ; select */ .tenant = 1",
            "begin; set local seed = 0.5",
            "set session characteristics as transaction read only",
        ] {
            assert_eq!(Reach::of(sql), Reach::Anything, "{sql}");
        }
        for sql in [
            "with gone as (delete from t returning *) select 1",
            "select 1 from t for update",
            "insert into t values ($1)",
        ] {
            assert!(matches!(Reach::of(sql), Reach::Writes(_)), "{sql}");
        }
        let scope = "BEGIN; SET LOCAL tollgate.scope = on";
        assert_eq!(Reach::of(scope), Reach::Transaction);
    }
}
