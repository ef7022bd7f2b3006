//! `tollgate load`, as the real binary against real servers.

mod arguments;
mod command;
mod gates;
mod pace;
mod report;
mod servers;
mod under_way;
mod usage;
