//! The `tollgate` command, for a program that adds adapters of its own: see [`Command`].

// These panic when a write fails, and wait for a reader.
#![deny(clippy::print_stdout, clippy::print_stderr)]

mod call;
mod catalog;
mod check;
mod command;
mod get;
mod input;
mod output;
mod pipe;
mod proxy;
mod put;
mod remote;
mod run;
mod schema;
mod serve;
mod signals;
mod types;

pub use self::command::Command;
use crate::shell::{Failure, Settings, note, printable, target, unless_closed, usage};
