//! Passwords that live outside the program, and are read again at each connect.
//!
//! ```
//! use tollgate::{Resource, secret};
//!
//! let orders = Resource::new("postgres://app@db.internal/orders")
//!     .password(secret::file("/run/secrets/orders"));
//! ```

use std::env::{self, VarError};
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use crate::{Error, ErrorKind, Result, Secret, open_files};

const LARGEST_FILE_MIB: u64 = 1;

/// The password in the environment variable `NAME`, or else in the file that `NAME_FILE` names, less
/// a trailing newline.
///
/// While neither is set, connects fail as [`Settings`](ErrorKind::Settings), naming it.
pub fn env(name: impl Into<String>) -> Secret {
    let name = name.into();
    Secret::from_fn(move || std::future::ready(variable(&name).map(chomp).map_err(Into::into)))
}

/// The password in a file, less a trailing newline. A relative path starts at the working
/// directory.
///
/// While the file cannot be read or is larger than 1 MiB, connects fail as
/// [`Settings`](ErrorKind::Settings), naming it. While too many files are open, they are retried.
pub fn file(path: impl Into<PathBuf>) -> Secret {
    let path = path.into();
    Secret::from_fn(move || {
        let path = path.clone();
        async move {
            let read = tokio::task::spawn_blocking({
                let path = path.clone();
                move || read_text(&path, LARGEST_FILE_MIB)
            });
            let text = read.await?.map_err(|error| {
                let message = format!("cannot read {}: {error}", path.display());
                Error::new(open_files::kind_of(&error), message).with_source(error)
            })?;
            Ok(chomp(text))
        }
    })
}

/// Reads a variable that may hold a secret, or the file that `NAME_FILE` names.
pub(crate) fn variable(name: &str) -> Result<String> {
    let unset = || {
        Error::new(
            ErrorKind::Settings,
            format!("the environment variable `{name}` is not set"),
        )
    };
    optional_variable(name)?.ok_or_else(unset)
}

pub(crate) fn optional_variable(name: &str) -> Result<Option<String>> {
    let path = env::var_os(format!("{name}_FILE")).filter(|path| !path.is_empty());
    match (env::var(name), path) {
        // `VarError` would print it.
        (Err(VarError::NotUnicode(_)), _) => Err(Error::new(
            ErrorKind::Settings,
            format!("the environment variable `{name}` is not UTF-8"),
        )),
        (value, Some(path)) if value.as_ref().is_ok_and(String::is_empty) || value.is_err() => {
            let text = read_text(path.as_ref(), LARGEST_FILE_MIB).map_err(|error| {
                let message = format!("cannot read the file that `{name}_FILE` names: {error}");
                Error::new(open_files::kind_of(&error), message)
            });
            Ok(Some(chomp(text?)))
        }
        (value, _) => Ok(value.ok()),
    }
}

/// Reads a file that may be a device without an end.
pub(crate) fn read_text(path: &Path, largest_mib: u64) -> io::Result<String> {
    let mut file = File::open(path)?.take((largest_mib << 20) + 1);
    let text = io::read_to_string(&mut file);
    match file.limit() {
        0 => Err(io::Error::other(format!(
            "it is larger than {largest_mib} MiB"
        ))),
        _ => text,
    }
}

/// Editors and `echo` end the line. Spaces may belong to the password, so they stay.
fn chomp(mut text: String) -> String {
    text.truncate(text.trim_end_matches(['\r', '\n']).len());
    text
}
