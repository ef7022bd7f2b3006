//! Throw-away servers, certificates and a faulty relay for Tollgate's tests and benchmarks.

pub mod postgres;
