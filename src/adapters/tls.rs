//! TLS for the adapters.
