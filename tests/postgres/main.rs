//! The PostgreSQL adapter against real servers.

mod fixture;

mod abandoned;
#[cfg(feature = "redis")]
mod budget;
mod bulk;
mod cache;
mod catalog;
mod causes;
mod certificates;
mod changes;
mod clean;
mod conformance;
mod connecting;
mod exact;
mod faults;
mod logins;
mod outages;
mod passing;
mod pooler;
mod proofs;
mod read_only;
mod records;
mod scope_faults;
mod scopes;
mod sharing;
mod small_puts;
mod state;
mod statements;
mod taking;
mod tls;
mod values;
