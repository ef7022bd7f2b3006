//! Throw-away servers, certificates and a faulty relay for Tollgate's tests and benchmarks.
//!
//! Everything here listens on loopback only, and panics with the cause when it cannot do its job.

pub mod amqp;
pub mod etcd;
pub mod ftp;
pub mod ftp_daemon;
pub mod mysql;
pub mod nginx;
pub mod postgres;
pub mod process;
pub mod redis;
pub mod redis_group;
pub mod sftp;
pub mod smtp;
pub mod tcp;

mod authority;
mod crowd;
mod gallery;
mod relay;
mod wait;

pub use authority::{Authority, Identity};
pub use crowd::Crowd;
pub use gallery::Gallery;
pub use relay::Relay;
pub use wait::{PATIENCE, eventually};
