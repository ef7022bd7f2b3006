//! What flows need to know of PostgreSQL's SQL.

use crate::adapter::Dialect;

pub(super) const DIALECT: Dialect = Dialect::STANDARD
    .numbered("$")
    .infers_types()
    .nests_comments()
    .lock_waits(include_str!("lock_waits.sql"))
    .row_locks("for update", "for update skip locked")
    .open_transactions(include_str!("open_transactions.sql"))
    .origin(&[
        // A standby has that of its primary.
        "SELECT system_identifier::text AS cluster FROM pg_catalog.pg_control_system()",
        include_str!("origin.sql"),
    ]);
