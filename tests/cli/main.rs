//! `get`, `put` and `check`, through the real binary.

mod check;
mod csv;
mod folder;
mod get;
mod json;
mod put;
mod servers;
#[cfg(target_os = "linux")]
mod terminal;
mod usage;
