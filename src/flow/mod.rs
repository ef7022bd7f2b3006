//! Flows: loops that move data from a source, optionally through a step, to a destination, and
//! acknowledge the source only after the destination has committed. `docs/reference/flows.md` is the manual.
//!
//! ```
//! use tollgate::flow::{After, Destination, Flow, Output, Parcel, Source};
//! use tollgate::{Broker, Result};
//!
//! async fn import(broker: &Broker) -> Result<u64> {
//!     let from = Source::new("inbox", "*.csv").after(After::Delete);
//!     let flow = Flow::new("import", from, Destination::new("orders", "item").key(["id"]))
//!         .failed(Destination::new("spool", "rejected/"));
//!     let running = flow.start(broker, |parcel: Parcel| async move {
//!         Ok(Output::from(parcel.map_record(|record| record.with("channel", "mail"))))
//!     });
//!     Ok(running.wait().await?.counts.delivered)
//! }
//! ```

#![cfg_attr(
    not(feature = "cli"),
    allow(dead_code, reason = "a part serves the command alone")
)]

mod batch;
mod bisect;
mod checkpoint;
mod definition;
mod delivery;
mod destination_types;
mod diagnosis;
mod ends;
mod failure;
pub(crate) mod format;
#[cfg(feature = "_fuzz")]
pub(crate) mod fuzz;
mod id;
mod listing;
mod notation;
mod once;
pub(crate) mod pages;
mod parcel;
mod plan;
mod replay;
mod running;
mod settings;
mod sink;
mod source;
mod status;
mod step;
mod waits;
mod worker;

pub use self::definition::Flow;
pub use self::ends::{After, Destination, Source};
pub use self::format::Format;
pub use self::parcel::Parcel;
pub use self::running::Running;
#[cfg(feature = "cli")]
pub(crate) use self::status::publish_state;
pub use self::status::{Counts, Failed, State, Status};
pub use self::step::{Decision, Next, Output, Put, Quiet, Step};
use crate::{Broker, Error, ErrorKind, Scope};

/// Says whether a flow with these `owners` may use the stored resource of a name, if there is one.
pub(crate) type FindStored<'a> = &'a dyn Fn(&str, &[String]) -> Option<Result<(), String>>;

/// A scope that names its flow wherever the holders of connections are listed.
fn scope_of(broker: &Broker, flow: &str) -> Scope {
    broker.scope().label(format!("flow {flow}"))
}

/// An error about a flow's settings.
fn wrong(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Settings, message)
}

/// An error that is the fault of the data.
fn refused(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Request, message)
}

/// The same error, with words before it.
fn about(subject: impl std::fmt::Display, error: Error) -> Error {
    Error::new(error.kind(), format!("{subject}: {error}"))
        .with_retry_safe(error.is_retry_safe())
        .caused_by(error)
}
