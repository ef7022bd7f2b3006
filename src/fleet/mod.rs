//! Budgets that the brokers of many processes share, with etcd keeping the books. `docs/guides/fleet.md`
//! says what is promised.
//!
//! ```no_run
//! use std::time::Duration;
//! use tollgate::fleet::Fleet;
//! use tollgate::{Broker, Settings};
//!
//! # async fn example() -> tollgate::Result<()> {
//! let fleet = Fleet::new("prod", ["https://etcd-1:2379", "https://etcd-2:2379"]);
//! let broker = Broker::builder()
//!     .shared_budget("orders", 200, fleet.floor(2))
//!     .defaults(Settings::new().budget("orders"))
//!     .start()
//!     .await?;
//! // Without a shutdown, the broker's floor stays taken for `floor_ttl`.
//! broker.shutdown(Duration::from_secs(10)).await
//! # }
//! ```

mod connect;
mod coordinator;
mod link;
mod records;
mod settings;
mod share;

pub use self::settings::Fleet;
