//! Serving metrics.
