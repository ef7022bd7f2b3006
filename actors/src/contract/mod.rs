//! What users and adapters see: the adapter's traits, URLs, errors, values, settings and statistics.

pub mod adapter;
pub(crate) mod data;
pub(crate) mod error;
pub(crate) mod guard;
pub(crate) mod limits;
pub mod names;
pub(crate) mod params;
mod redact;
pub(crate) mod resource;
pub(crate) mod settings;
pub(crate) mod stats;
pub(crate) mod transaction;
pub(crate) mod url;
pub(crate) mod wait;
