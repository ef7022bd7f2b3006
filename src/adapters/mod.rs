//! The built-in resource types. None imports another; what they share sits beside them.

#![cfg_attr(
    not(feature = "cli"),
    allow(
        dead_code,
        unused_imports,
        reason = "each adapter uses a part of what they share"
    )
)]

#[cfg(feature = "amqp")]
pub mod amqp;
#[cfg(feature = "bb8")]
pub mod bb8;
#[cfg(feature = "deadpool")]
pub mod deadpool;
#[cfg(feature = "file")]
pub mod file;
#[cfg(feature = "ftp")]
pub mod ftp;
#[cfg(feature = "http")]
pub mod http;
#[cfg(feature = "mysql")]
pub mod mysql;
#[cfg(feature = "postgres")]
pub mod postgres;
#[cfg(feature = "redis")]
pub mod redis;
#[cfg(feature = "sftp")]
pub mod sftp;
#[cfg(feature = "smtp")]
pub mod smtp;
#[cfg(feature = "sqlite")]
pub mod sqlite;
#[cfg(feature = "tcp")]
pub mod tcp;

#[cfg(any(feature = "bb8", feature = "deadpool"))]
mod bridge;
pub(crate) mod built_in;
#[cfg(any(feature = "mysql", feature = "postgres", feature = "redis"))]
mod demotion;
#[cfg(feature = "_dial")]
mod dial;
#[cfg(any(feature = "file", feature = "ftp", feature = "sftp"))]
mod files;
#[cfg(feature = "_fuzz")]
pub(crate) mod fuzz;
#[cfg(feature = "_sqlx")]
mod local_socket;
#[cfg(all(test, any(feature = "postgres", feature = "redis", feature = "sqlite")))]
mod parameters;
#[cfg(any(feature = "mysql", feature = "postgres"))]
mod prisma;
#[cfg(any(feature = "mysql", feature = "postgres", feature = "sqlite"))]
mod schema;
#[cfg(feature = "_site")]
mod site;
#[cfg(any(feature = "mysql", feature = "postgres", feature = "sqlite"))]
mod sql;
#[cfg(any(feature = "_site", feature = "file"))]
mod text;
#[cfg(feature = "_tls")]
pub(crate) mod tls;

use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::{Error, ErrorKind};

/// The path of a URL such as `file:///C:/data`, whose drive comes after a slash.
fn local_path(path: &str, has_drives: bool) -> &str {
    match path.as_bytes() {
        [b'/', drive, b':', ..] if has_drives && drive.is_ascii_alphabetic() => &path[1..],
        _ => path,
    }
}

#[test]
fn a_drive_letter_begins_a_path_only_where_there_are_drives() {
    assert_eq!(local_path("/C:/data.db", true), "C:/data.db");
    assert_eq!(local_path("/C:/data.db", false), "/C:/data.db");
    for path in [r"C:\data.db", "/var/data.db", "/1:/a", "data.db"] {
        assert_eq!(local_path(path, true), path);
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// An error about a URL or a setting.
fn bad_setting(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Settings, message)
}
