//! What gets and puts carry.

pub(crate) mod body;
mod foreign;
pub(crate) mod item;
pub(crate) mod json;
pub(crate) mod notation;
pub(crate) mod record;
pub(crate) mod reply;
pub(crate) mod request;
mod serde;
pub(crate) mod size;
pub(crate) mod value;
pub(crate) mod writer;
