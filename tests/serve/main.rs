//! `tollgate serve`, as the real binary against real servers.

#![cfg(unix)]

mod command;
mod data;
mod deploying;
mod flows;
mod holders;
mod limits;
mod logging;
mod process;
mod queues;
mod roles;
mod scopes;
mod secrets;
mod server;
mod stopping;
mod stored;
mod upgrading;
mod users;
