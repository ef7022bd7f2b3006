//! Errors in the arguments.

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{PathBufValueParser, TypedValueParser};
use clap::error::{ContextKind, ContextValue};

use super::printable;

/// A file's name. Later errors show it, so a URL that was given in its place must end here.
pub fn file() -> impl TypedValueParser<Value = PathBuf> {
    let is_url = |text: &str| text.contains("://") || has_password_key(text);
    PathBufValueParser::new().try_map(move |path| match is_url(&path.to_string_lossy()) {
        true => Err("it takes a file, not a URL"),
        false => Ok(path),
    })
}

/// As a connection string of libpq's may.
fn has_password_key(text: &str) -> bool {
    text.replace(char::is_whitespace, "").contains("password=")
}

/// clap quotes the argument that it refuses, which may be a URL in the wrong place.
pub fn without_secrets(mut error: clap::Error) -> clap::Error {
    for kind in [
        ContextKind::InvalidSubcommand,
        ContextKind::InvalidArg,
        ContextKind::InvalidValue,
    ] {
        let Some(ContextValue::String(given)) = error.get(kind) else {
            continue;
        };
        let shown = match given.split_once(':') {
            _ if has_password_key(given) => "...".to_owned(),
            Some((scheme, rest)) if rest.contains(['@', '?']) => format!("{scheme}:..."),
            _ => given.clone(),
        };
        let shown = printable(&shown).into_owned();
        if shown != *given {
            error.insert(kind, ContextValue::String(shown));
            // A tip would repeat it.
            error.remove(ContextKind::Suggested);
        }
    }
    error
}

/// A flag's length of time.
pub fn time(text: &str) -> Result<Duration, &'static str> {
    let allowed = Duration::from_millis(1)..=Duration::from_secs(86_400);
    let time = humantime::parse_duration(&text.to_lowercase()).ok();
    (time.filter(|time| allowed.contains(time))).ok_or("it takes 1ms to 24h, with its unit")
}
