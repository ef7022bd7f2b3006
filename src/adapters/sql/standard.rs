//! The SQL that SQLite and PostgreSQL read alike. Users' names reach a statement only through
//! [`Quoted`], so they stay names.

use std::fmt::{self, Display};

use super::refused;
use crate::Result;

/// Displays a name as a quoted identifier.
pub(crate) struct Quoted<'a>(pub(crate) &'a str);

impl Display for Quoted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"{}\"", self.0.replace('"', "\"\""))
    }
}

/// `"a", "b"`.
pub(crate) fn quoted_list(names: &[String]) -> String {
    let quoted: Vec<_> = names.iter().map(|name| Quoted(name).to_string()).collect();
    quoted.join(", ")
}

/// The table that a put of records names. It displays as quoted SQL.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Table {
    pub(crate) schema: Option<String>,
    pub(crate) name: String,
}

impl Table {
    /// Takes `item`, `shop.item` or `"My Shop"."Item"`. A bare name is folded to lower case, as
    /// PostgreSQL does and SQLite does not mind.
    pub(crate) fn parse(what: &str) -> Result<Self> {
        let parts = qualified_name(what, &['"'], str::to_ascii_lowercase);
        // Not quoted: a statement may hold a secret.
        parts
            .map(|(schema, name)| Self { schema, name })
            .ok_or_else(|| {
                refused(
                    "a put of records takes a table's name, such as `item`, `shop.item` or \
                 `\"Order Lines\"`; to run a statement, put it without records",
                )
            })
    }

    /// Takes the name of an item of the catalog.
    pub(crate) fn listed(name: &str) -> Result<Self> {
        Self::parse(name).map_err(|_| {
            refused(
                "give the name as the catalog lists it, such as `item`, `shop.item` or \
                 `\"Order Lines\"` with its quotes",
            )
        })
    }
}

impl Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(schema) = &self.schema {
            write!(f, "{}.", Quoted(schema))?;
        }
        Quoted(&self.name).fmt(f)
    }
}

/// The schema and the name in `item` or `shop.item`. Each stands in one of `quotes`, or is bare and
/// goes through `fold`.
pub(crate) fn qualified_name(
    what: &str,
    quotes: &[char],
    fold: fn(&str) -> String,
) -> Option<(Option<String>, String)> {
    let (first, rest) = identifier(what.trim(), quotes, fold)?;
    let (schema, (name, rest)) = match rest.strip_prefix('.') {
        Some(rest) => (Some(first), identifier(rest, quotes, fold)?),
        None => (None, (first, rest)),
    };
    rest.is_empty().then_some((schema, name))
}

/// Whether a name with `c` in it can do without quotes.
pub(crate) fn is_bare(c: char) -> bool {
    !c.is_ascii() || c.is_ascii_alphanumeric() || "_$".contains(c)
}

/// The identifier that `text` begins with, and what follows it.
fn identifier<'a>(
    text: &'a str,
    quotes: &[char],
    fold: fn(&str) -> String,
) -> Option<(String, &'a str)> {
    let first = text.chars().next()?;
    let (name, rest) = if quotes.contains(&first) {
        let (mut parts, mut rest) = (Vec::new(), text);
        while let Some(inside) = rest.strip_prefix(first) {
            let (part, after) = inside.split_once(first)?;
            parts.push(part);
            rest = after;
        }
        (parts.join(&text[..1]), rest)
    } else {
        let (name, rest) = text.split_at(text.find(|c| !is_bare(c)).unwrap_or(text.len()));
        (fold(name), rest)
    };
    (!name.is_empty() && !name.contains('\0')).then_some((name, rest))
}

/// What follows an insert of `fields` to make it an upsert on `key`, with a leading space.
/// Nothing if there is no key.
pub(crate) fn upsert_clause(fields: &[String], key: &[String]) -> String {
    if key.is_empty() {
        return String::new();
    }
    let updates: Vec<_> = (fields.iter().filter(|field| !key.contains(field)))
        .map(|field| format!("{0} = excluded.{0}", Quoted(field)))
        .collect();
    let key = quoted_list(key);
    match updates.is_empty() {
        true => format!(" ON CONFLICT ({key}) DO NOTHING"),
        false => format!(" ON CONFLICT ({key}) DO UPDATE SET {}", updates.join(", ")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(names: &[&str]) -> Vec<String> {
        names.iter().map(|&name| name.into()).collect()
    }

    #[test]
    fn a_table_name_is_quoted_again_whatever_it_holds() {
        for (what, sql) in [
            (" Item\n", r#""item""#),
            ("shop.größe_2", r#""shop"."größe_2""#),
            (r#""My.Shop"."a""; --""#, r#""My.Shop"."a""; --""#),
        ] {
            assert_eq!(Table::parse(what).expect(what).to_string(), sql);
        }
    }

    #[test]
    fn anything_but_a_table_name_is_refused() {
        for what in ["", "a b", "a;", "a.", "a.b.c", "\"a", "\"\"", "\"a\0\""] {
            assert!(Table::parse(what).is_err(), "{what}");
        }
    }

    #[test]
    fn an_upsert_updates_the_fields_outside_the_key() {
        let (both, id) = (names(&["id", "n"]), names(&["id"]));
        let update = r#" ON CONFLICT ("id") DO UPDATE SET "n" = excluded."n""#;
        assert_eq!(upsert_clause(&both, &id), update);
        assert_eq!(upsert_clause(&id, &id), r#" ON CONFLICT ("id") DO NOTHING"#);
        assert_eq!(upsert_clause(&both, &[]), "");
    }
}
