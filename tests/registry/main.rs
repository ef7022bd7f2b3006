//! The registry as a library.

mod enabling;
mod file;
mod naming;
mod place;
mod storing;
mod witness;
