//! The settings file, through the library.

mod effects;
mod faults;
mod probe;
