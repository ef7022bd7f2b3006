//! The `mysql` adapter against a real server.

mod catalog;
mod causes;
mod connecting;
mod exact;
mod faults;
mod fixture;
mod passwords;
mod random_callers;
mod records;
mod scopes;
mod small_puts;
mod state;
mod statements;
mod taking;
mod values;
