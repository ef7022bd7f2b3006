//! Flows, through the library and the real binary, against real servers.

#[path = "../cli/folder.rs"]
#[allow(dead_code, reason = "the other commands' tests use the rest")]
mod folder;

#[path = "../cli/packing.rs"]
mod packing;

mod causes;
mod command;
mod consuming;
mod copies;
mod cursors;
mod destinations;
mod dialect;
mod failures;
mod folders;
mod formats;
mod guide;
#[cfg(target_os = "linux")]
mod memory;
mod once;
mod pages;
mod queues;
mod quorum;
mod receipts;
mod redis;
mod replays;
mod rig;
mod services;
mod settings;
mod steps;
mod tables;
mod upsets;
mod values;
mod writers;
