//! The SQLite adapter, against files in a temporary folder and databases in memory.

mod catalog;
mod conformance;
mod counters;
mod faults;
mod fixture;
mod locks;
mod opening;
mod random_callers;
mod records;
mod scopes;
mod state;
mod statements;
mod values;
