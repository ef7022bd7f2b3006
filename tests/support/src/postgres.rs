//! PostgreSQL and PgBouncer.
