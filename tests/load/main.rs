//! `tollgate load`, as the real binary against real servers.

mod arguments;
mod command;
mod faults;
mod gates;
mod html;
#[cfg(target_os = "linux")]
mod names;
mod pace;
mod report;
mod scripts;
mod servers;
mod spread;
mod sweep;
mod types;
mod under_way;
mod usage;
