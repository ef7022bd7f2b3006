//! libpq's `key=value` strings, read as the URL that says the same.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::{Url, UrlForm, UrlSyntax};
use crate::adapter::Place;
use crate::{Error, Result};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'.')
    .remove(b'-')
    .remove(b'_')
    .remove(b',');

/// The type whose string `text` is, if it begins with a key.
pub(super) fn taker(text: &str, types: &[UrlSyntax]) -> Option<UrlSyntax> {
    key(text)?;
    let mut types = types.iter().copied();
    types.rfind(|one| one.has(UrlForm::Keywords))
}

pub(super) fn parse(mut text: &str, syntax: UrlSyntax) -> Result<Url> {
    let mut pairs: Vec<(&str, String)> = Vec::new();
    while !text.trim().is_empty() {
        let Some((key, value, rest)) = pair(text) else {
            return Err(Error::invalid(
                "the connection string is ambiguous; write `key=value` with spaces between, and \
                 put a value in '' if it is empty or holds a space or `=`; no value may be a URL",
            ));
        };
        pairs.retain(|(earlier, _)| *earlier != key);
        pairs.push((key, value));
        text = rest;
    }
    let encode = |value: &str| utf8_percent_encode(value, ESCAPED).to_string();
    // A list stays in the query, where it need not be as long as the other.
    let mut take = |place| {
        let name = syntax
            .parameters
            .iter()
            .find(|one| one.place == place)?
            .name;
        let is_single = |value: &str| !value.is_empty() && !value.contains(',');
        let at = (pairs.iter()).position(|(key, value)| *key == name && is_single(value))?;
        Some(pairs.remove(at).1)
    };
    let host = match take(Place::Host).unwrap_or_default() {
        host if host.parse::<std::net::Ipv6Addr>().is_ok() => format!("[{host}]"),
        host => encode(&host),
    };
    let mut after = |mark, place| take(place).map(|value| format!("{mark}{}", encode(&value)));
    let scheme = syntax.schemes.first().copied().unwrap_or_default();
    let url = Url {
        syntax,
        written_scheme: scheme.into(),
        scheme: scheme.into(),
        hosts: Some(host + &after(":", Place::Port).unwrap_or_default()),
        path: after("/", Place::Path).unwrap_or_default(),
        user: after("", Place::User),
        ..Url::default()
    };
    let pairs = (pairs.iter()).map(|(key, value)| format!("{key}={}", encode(value)));
    Ok(url.with_query(pairs))
}

/// The key that `text` begins with, and what follows its `=`.
fn key(text: &str) -> Option<(&str, &str)> {
    let (key, rest) = text.split_once('=')?;
    let key = key.trim();
    let is_word = (key.bytes()).all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    (is_word && !key.is_empty()).then_some((key, rest.trim_ascii_start()))
}

/// The first key and value, and the rest.
fn pair(text: &str) -> Option<(&str, String, &str)> {
    let (key, text) = key(text)?;
    let (mut chars, mut value) = (text.chars(), String::new());
    let is_quoted = text.starts_with('\'') && chars.next().is_some();
    loop {
        match chars.next() {
            None if is_quoted => return None,
            Some('\'') if is_quoted => break,
            Some('\\') => value.extend(chars.next()),
            Some(c) if is_quoted || !c.is_ascii_whitespace() => value.push(c),
            _ => break,
        }
    }
    // As in `user= password=x` or `host=a;password=x`, a secret would land in a value that is shown.
    let is_hidden = key == "password" || key == "options";
    let holds_more = value.contains(if is_quoted { "password=" } else { "=" });
    let has_swallowed = !is_hidden && (holds_more || value.contains("://"));
    (!has_swallowed).then_some((key, value, chars.as_str()))
}
