//! The PostgreSQL listener, as the real binary between real clients and a real server.

#![cfg(unix)]

mod drivers;
#[cfg(feature = "fleet")]
mod fleet;
mod limits;
mod listening;
mod random;
mod requests;
mod rig;
#[path = "../serve/server.rs"]
#[allow(dead_code, reason = "the API's tests use the rest")]
mod server;
mod serving;
mod sessions;
mod wire;
