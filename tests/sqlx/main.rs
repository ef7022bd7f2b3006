//! sqlx and SeaORM on the broker's connections, against real servers.

#![expect(clippy::duplicate_mod, reason = "the same tests run on each database")]

mod mysql;
mod postgres;
