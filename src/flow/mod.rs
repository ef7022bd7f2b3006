//! Flows: loops that move data from a source, optionally through a step, to a destination.

pub mod format;
