//! The PostgreSQL adapter against real servers.

mod fixture;

mod cache;
mod connecting;
mod faults;
mod pooler;
mod records;
mod state;
mod statements;
mod tls;
mod values;
