//! A connection broker for Tokio programs: supervised pools for databases, queues, files and
//! services, inside shared limits, that say exactly what is wrong when they cannot serve.
//!
//! | to | start at |
//! | --- | --- |
//! | build a broker in code | [`Broker::builder`], [`Resource`] and [`Settings`] |
//! | build one from a settings file | [`open`] |
//! | use the driver's own client | [`Broker::pool`] and [`Pool::lease`] |
//! | read and write without a driver | [`Broker::get`], [`Broker::put`] and [`Request`] |
//! | make one unit of work of several gets and puts | [`Broker::scope`] |
//! | move data from one resource to another, losing none | the feature `flow` |
//! | share a budget among many processes | the feature `fleet` |
//! | change it while it runs | [`Broker::update`] |
//! | keep named resources in a store | the feature `registry` |
//! | see what it does | [`Broker::stats`], [`Broker::events`] and the feature `prometheus` |
//! | keep sqlx's or SeaORM's queries | the features `sqlx-postgres`, `sqlx-mysql` and `sea-orm` |
//! | send reads to replicas | [`Resource::replica`] |
//! | get notifications | [`Broker::subscribe`] |
//! | keep a bb8 or deadpool manager | the features `bb8` and `deadpool` |
//! | put tower layers around it | the feature `tower` |
//! | add a resource type | [`Adapter`], and the feature `conformance` to test it |
//! | build the `tollgate` command with it | the feature `cli` |
//!
//! The features `amqp`, `file`, `ftp`, `http`, `mysql`, `postgres`, `redis`, `sftp`, `smtp`, `sqlite`
//! and `tcp` each add a module with that adapter and an example. The default feature, `cli`, builds
//! the `tollgate` command with all of them, so an embedder turns it off.

#[cfg(feature = "prometheus")]
mod accept;
mod adapters;
#[cfg(feature = "cli")]
pub mod cli;
pub mod config;
#[cfg(feature = "conformance")]
pub mod conformance;
#[cfg(any(
    feature = "flow",
    feature = "mysql",
    feature = "postgres",
    feature = "sqlite"
))]
mod exact_json;
#[cfg(any(feature = "flow", feature = "registry"))]
mod file_lock;
#[cfg(feature = "fleet")]
pub mod fleet;
#[cfg(feature = "flow")]
pub mod flow;
#[cfg(feature = "_fuzz")]
#[doc(hidden)]
pub mod fuzz;
#[cfg(feature = "prometheus")]
mod linger;
#[cfg(feature = "cli")]
mod listen;
#[cfg(feature = "cli")]
mod load;
mod open_files;
#[cfg(feature = "prometheus")]
pub mod prometheus;
#[cfg(feature = "registry")]
pub mod registry;
pub mod secret;
#[cfg(feature = "cli")]
mod server;
#[cfg(feature = "cli")]
mod shell;
#[cfg(feature = "cli")]
mod sockets;
#[cfg(feature = "_sqlx")]
pub mod sqlx;

#[cfg(feature = "amqp")]
pub use adapters::amqp;
#[cfg(feature = "bb8")]
pub use adapters::bb8;
#[cfg(feature = "deadpool")]
pub use adapters::deadpool;
#[cfg(feature = "file")]
pub use adapters::file;
#[cfg(feature = "ftp")]
pub use adapters::ftp;
#[cfg(feature = "http")]
pub use adapters::http;
#[cfg(feature = "mysql")]
pub use adapters::mysql;
#[cfg(feature = "postgres")]
pub use adapters::postgres;
#[cfg(feature = "redis")]
pub use adapters::redis;
#[cfg(feature = "sftp")]
pub use adapters::sftp;
#[cfg(feature = "smtp")]
pub use adapters::smtp;
#[cfg(feature = "sqlite")]
pub use adapters::sqlite;
#[cfg(feature = "tcp")]
pub use adapters::tcp;
pub use config::open;
/// The version of the `metrics` facade that Tollgate records through. A recorder installed with
/// another minor version sees nothing.
pub use metrics;
#[cfg(feature = "tower")]
pub use tollgate_actors::Call;
pub use tollgate_actors::{
    Adapter, Advice, Attempt, Body, BoxError, Broker, BrokerBuilder, BudgetStats, Bursts, Cause,
    Checked, ClosedConnection, Columns, ConnectionState, ConnectionStats, Error, ErrorKind, Event,
    EventKind, Events, Health, Holder, Isolation, Item, JsonError, Lease, LeaseFuture, ListItem,
    Message, Notation, Notice, Notification, OnFailure, Outcome, PeerStats, Pool, PoolStats,
    Priority, Record, RecordSize, RecordTooLarge, Reply, Request, Reset, Resource, Result, Scope,
    Secret, Settings, Settle, ShareStats, Sizing, Stats, Subscriber, Topic, TransactionLevel,
    Trouble, TypeStats, UntypedLease, Value, adapter, names, republish_metrics,
};

/// Runs the README's example as a test.
#[cfg(all(doctest, feature = "sqlite"))]
#[doc = include_str!("../README.md")]
struct Readme;

/// Compiles the examples of each page of the manual that has any.
#[cfg(doctest)]
mod manual {
    #[cfg(all(feature = "conformance", feature = "cli"))]
    #[doc = include_str!("../docs/guides/adapters.md")]
    struct Adapters;

    #[cfg(feature = "amqp")]
    #[doc = include_str!("../docs/reference/types/amqp.md")]
    struct Amqp;

    #[doc = include_str!("../docs/reference/data.md")]
    struct Data;

    #[cfg(feature = "postgres")]
    #[doc = include_str!("../docs/guides/embed.md")]
    struct Embed;

    #[doc = include_str!("../docs/reference/errors.md")]
    struct Errors;

    #[cfg(feature = "prometheus")]
    #[doc = include_str!("../docs/guides/scrape.md")]
    struct Scrape;

    #[cfg(all(feature = "bb8", feature = "tower"))]
    #[doc = include_str!("../docs/guides/migrating.md")]
    struct Migrating;

    #[cfg(feature = "postgres")]
    #[doc = include_str!("../docs/reference/types/postgres.md")]
    struct Postgres;

    #[cfg(feature = "postgres")]
    #[doc = include_str!("../docs/guides/pressure.md")]
    struct Pressure;

    #[cfg(feature = "redis")]
    #[doc = include_str!("../docs/reference/types/redis.md")]
    struct Redis;

    #[cfg(feature = "registry")]
    #[doc = include_str!("../docs/reference/registry.md")]
    struct Registry;

    #[doc = include_str!("../docs/guides/replicas.md")]
    struct Replicas;

    #[cfg(feature = "sqlite")]
    #[doc = include_str!("../docs/guides/service.md")]
    struct Service;

    #[cfg(feature = "sqlx-postgres")]
    #[doc = include_str!("../docs/guides/sqlx.md")]
    struct Sqlx;

    #[doc = include_str!("../docs/guides/subscriptions.md")]
    struct Subscriptions;

    #[doc = include_str!("../docs/guides/scopes.md")]
    struct Scopes;

    #[cfg(all(feature = "postgres", feature = "redis"))]
    #[doc = include_str!("../docs/reference/settings.md")]
    struct Settings;

    #[cfg(feature = "sqlite")]
    #[doc = include_str!("../docs/reference/types/sqlite.md")]
    struct Sqlite;
}
