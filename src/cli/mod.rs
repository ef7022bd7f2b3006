//! The commands other than `load`, and what all commands share.

pub mod catalog;
pub mod check;
mod failure;
pub mod get;
mod input;
mod logging;
mod output;
pub mod put;
pub mod remote;
pub mod run;
pub mod schema;
pub mod serve;
mod settings;
mod signals;
pub mod target;
pub mod types;
pub mod usage;

pub use self::failure::Failure;
pub use self::logging::Logging;
pub use self::output::{note, printable, unless_closed};
pub use self::settings::Settings;
