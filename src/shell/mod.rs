//! What `load` and the other subcommands share: the settings file, the target, stderr and the exit
//! status.

#![deny(clippy::print_stdout, clippy::print_stderr)]

mod failure;
mod logging;
mod settings;
pub mod target;
mod terminal;
pub mod usage;

pub use self::failure::Failure;
pub use self::logging::{LogFormat, Logging};
pub use self::settings::Settings;
pub use self::terminal::{note, printable, unless_closed};
