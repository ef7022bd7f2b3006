//! The SQLite adapter, against files in a temporary folder and databases in memory.

mod fixture;
mod statements;
