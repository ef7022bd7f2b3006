//! A script's text as tokens.

use super::variable::{is_in_name, name_at};
use crate::adapter::Dialect;

#[derive(Clone, Copy)]
pub(super) enum Language {
    Sql(Dialect),
    /// One on each line, quoted as in `redis-cli`.
    Commands,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    /// Also a comment to the end of its line.
    Space,
    /// A comment between `/*` and `*/`, which may be a hint for the server.
    Comment,
    Word,
    Symbol,
    Quoted(Quote),
    /// With its colon.
    Variable,
    /// `\;`
    Joint,
    /// `\:`
    Colon,
    /// A line that begins with any other backslash.
    Meta,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Quote {
    /// `$` for text between two tags.
    pub(super) mark: char,
    pub(super) has_escapes: bool,
}

pub(super) struct Token<'a> {
    pub(super) kind: Kind,
    pub(super) text: &'a str,
    pub(super) line: usize,
}

/// An error comes with its line.
pub(super) fn tokens(
    mut text: &str,
    language: Language,
) -> Result<Vec<Token<'_>>, (usize, String)> {
    let (mut tokens, mut line, mut begins_line) = (Vec::<Token<'_>>::new(), 1, true);
    while !text.is_empty() {
        let last = tokens.last().map_or("", |last| last.text);
        let (kind, length) =
            next(text, last, begins_line, language).map_err(|cause| (line, cause.into()))?;
        let (taken, rest) = text.split_at(length);
        tokens.push(Token {
            kind,
            text: taken,
            line,
        });
        line += taken.matches('\n').count();
        begins_line = kind == Kind::Space && (begins_line || taken.contains('\n'));
        text = rest;
    }
    Ok(tokens)
}

fn next(
    text: &str,
    last: &str,
    begins_line: bool,
    language: Language,
) -> Result<(Kind, usize), &'static str> {
    let until = |is_end: fn(char) -> bool| text.find(is_end).unwrap_or(text.len());
    let line = || until(|c| c == '\n');
    let is_sql = matches!(language, Language::Sql(_));
    let (nests, has_hashes) = match language {
        Language::Sql(dialect) => (dialect.nests_comments, dialect.hash_comments),
        Language::Commands => (false, false),
    };
    Ok(match text.as_bytes() {
        [b'#', ..] if has_hashes => (Kind::Space, line()),
        [b'-', b'-', next, ..] if has_hashes && !begins_line && !next.is_ascii_whitespace() => {
            (Kind::Symbol, 1)
        }
        [b' ' | b'\t' | b'\n' | b'\x0c', ..] => (Kind::Space, until(|c| !c.is_ascii_whitespace())),
        [b'-', b'-', ..] if is_sql || begins_line => (Kind::Space, line()),
        [b'#', after @ ..] if begins_line && !matches!(after, [b'>' | b'-', ..]) => {
            (Kind::Space, line())
        }
        [b'/', b'*', ..] if is_sql => (
            Kind::Comment,
            comment(text.as_bytes(), nests).ok_or("a comment is not closed")?,
        ),
        [b'\\', b';', ..] => (Kind::Joint, 2),
        [b'\\', b':', ..] => (Kind::Colon, 2),
        [b'\\', ..] => {
            let mut ends = text.match_indices('\n').map(|(at, _)| at);
            (
                Kind::Meta,
                ends.find(|at| !text[..*at].ends_with('\\'))
                    .unwrap_or(text.len()),
            )
        }
        [b':', b':', ..] if is_sql => (Kind::Symbol, 2),
        [b':', ..] if let name @ 1.. = name_at(&text[1..]).len() => (Kind::Variable, 1 + name),
        [mark @ (b'\'' | b'"' | b'`'), ..] if is_sql || *mark != b'`' => {
            let has_escapes = match language {
                Language::Sql(dialect) => {
                    *mark != b'`' && (dialect.backslash_escapes || last.eq_ignore_ascii_case("e"))
                }
                Language::Commands => true,
            };
            let length = quoted(text.as_bytes(), has_escapes).ok_or("a quote is not closed")?;
            (
                Kind::Quoted(Quote {
                    mark: char::from(*mark),
                    has_escapes,
                }),
                length,
            )
        }
        [b'$', ..]
            if let Some(tag) = tag(text).filter(|_| is_sql && !last.ends_with(is_in_name)) =>
        {
            let inside = text[tag.len()..].find(tag).ok_or("a quote is not closed")?;
            (
                Kind::Quoted(Quote {
                    mark: '$',
                    has_escapes: false,
                }),
                inside + 2 * tag.len(),
            )
        }
        _ if text.starts_with(is_in_name) => (Kind::Word, until(|c| !is_in_name(c))),
        _ => (Kind::Symbol, 1),
    })
}

fn quoted(text: &[u8], has_escapes: bool) -> Option<usize> {
    let mut at = 1;
    while *text.get(at)? != text[0] || text.get(at + 1) == Some(&text[0]) {
        at += 1 + usize::from(text[at] == text[0] || (has_escapes && text[at] == b'\\'));
    }
    Some(at + 1)
}

fn comment(text: &[u8], nests: bool) -> Option<usize> {
    let (mut at, mut depth) = (2, 1_usize);
    while depth > 0 {
        (at, depth) = match text.get(at..at + 2)? {
            b"/*" if nests => (at + 2, depth + 1),
            b"*/" => (at + 2, depth - 1),
            _ => (at + 1, depth),
        };
    }
    Some(at)
}

/// Such as `$$` or `$body$`.
fn tag(text: &str) -> Option<&str> {
    let tag = text.get(..name_at(&text[1..]).len() + 2)?;
    tag.ends_with('$').then_some(tag)
}
