//! Every command but `load`, through the real binary.

mod catalog;
mod check;
mod csv;
#[cfg(unix)]
mod environment;
mod folder;
mod get;
mod json;
#[cfg(target_os = "linux")]
mod memory;
mod notation;
mod packed;
mod packing;
#[cfg(target_os = "linux")]
mod pipes;
mod put;
#[cfg(target_os = "linux")]
mod queue;
mod servers;
#[cfg(target_os = "linux")]
mod terminal;
mod types;
mod usage;
