//! Errors in the arguments.

use std::path::PathBuf;

use clap::builder::{PathBufValueParser, TypedValueParser};
use clap::error::{ContextKind, ContextValue};

use super::printable;

/// The same for `serve` and `run`, so that a flow has one place under both.
pub const DATA_FOLDER: &str = "tollgate-data";

/// A file's name. Later errors show it, so a URL that was given in its place must end here.
pub fn file() -> impl TypedValueParser<Value = PathBuf> {
    PathBufValueParser::new().try_map(|path| match path.to_string_lossy().contains("://") {
        true => Err("it takes a file, not a URL"),
        false => Ok(path),
    })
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
