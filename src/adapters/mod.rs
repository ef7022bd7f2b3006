//! The built-in resource types. None imports another; what they share sits beside them.

#[cfg(feature = "bb8")]
pub mod bb8;
#[cfg(any(feature = "bb8", feature = "deadpool"))]
mod bridge;
#[cfg(feature = "deadpool")]
pub mod deadpool;
#[cfg(any(feature = "postgres", feature = "redis"))]
mod demotion;
#[cfg(any(feature = "ftp", feature = "redis", feature = "smtp"))]
#[cfg(any(feature = "http", feature = "redis", feature = "tcp"))]
#[cfg(feature = "amqp")]
pub mod amqp;
#[cfg(any(feature = "postgres", feature = "redis"))]
mod demotion;
#[cfg(any(feature = "amqp", feature = "redis"))]
mod dial;
#[cfg(any(feature = "http", feature = "tcp"))]
mod endpoint;
#[cfg(feature = "file")]
pub mod file;
#[cfg(any(feature = "file", feature = "sftp"))]
#[cfg(any(feature = "file", feature = "ftp"))]
mod files;
#[cfg(feature = "ftp")]
pub mod ftp;
#[cfg(feature = "http")]
pub mod http;
#[cfg(all(test, any(feature = "postgres", feature = "redis", feature = "sqlite")))]
mod parameters;
#[cfg(feature = "postgres")]
pub mod postgres;
#[cfg(feature = "redis")]
pub mod redis;
#[cfg(feature = "sftp")]
pub mod sftp;
#[cfg(feature = "smtp")]
#[cfg(any(feature = "postgres", feature = "sqlite"))]
mod schema;
#[cfg(any(feature = "ftp", feature = "smtp"))]
mod site;
#[cfg(feature = "smtp")]
pub mod smtp;
#[cfg(any(feature = "postgres", feature = "sqlite"))]
mod sql;
#[cfg(feature = "sqlite")]
pub mod sqlite;
#[cfg(any(
    feature = "ftp",
    feature = "postgres",
    feature = "redis",
    feature = "smtp"
#[cfg(feature = "tcp")]
pub mod tcp;
#[cfg(any(feature = "http", feature = "tcp"))]
mod text;
#[cfg(any(
    feature = "http",
    feature = "postgres",
    feature = "redis",
    feature = "tcp"
))]
#[cfg(any(feature = "amqp", feature = "postgres", feature = "redis"))]
mod tls;
