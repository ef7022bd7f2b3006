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

/// The password in an environment variable, less a trailing newline.
///
/// While the variable is not set, connects fail as [`Settings`](ErrorKind::Settings), naming it.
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

/// Reads a variable that may hold a secret, which `VarError` would print.
pub(crate) fn variable(name: &str) -> Result<String> {
    env::var(name).map_err(|error| {
        let fault = match error {
            VarError::NotPresent => "is not set",
            VarError::NotUnicode(_) => "is not UTF-8",
        };
        let message = format!("the environment variable `{name}` {fault}");
        Error::new(ErrorKind::Settings, message)
    })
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
