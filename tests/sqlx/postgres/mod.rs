//! The words of PostgreSQL for the tests that both databases share.

#[path = "../orm.rs"]
mod orm;
mod own;
#[path = "../promises.rs"]
mod promises;
#[path = "../queries.rs"]
mod queries;
#[path = "../rig.rs"]
mod rig;

use sqlx::Postgres as Db;
use tollgate_test_support::postgres::{PostgresServer as Server, url_at};

fn start() -> Server {
    Server::builder().config("deadlock_timeout = 50ms").start()
}

const INSERT: &str = "insert into item values ($1, $2)";
const MANY: &str = "select n::int8, repeat('x', 200) from generate_series(1, 1000) n";
const SESSION: &str = "select pg_backend_pid()::int8";
const SESSIONS: &str = "select count(*) from pg_stat_activity where usename = 'app'";
const SLEEP: &str = "select pg_sleep(600)";
const SLEEPERS: &str = "select count(*) from pg_stat_activity where wait_event = 'PgSleep'";
const TENANT: &str = "select nullif(current_setting('app.tenant', true), '')";

const ON_CONNECT: &str = "set lock_timeout = 7000";
const SET_UP: &str = "select setting::int8 / 1000 from pg_settings where name = 'lock_timeout'";
const DEEDS: &[&str] = &[
    "set lock_timeout = 1000",
    "select pg_advisory_lock(7)",
    "create temp table mine ()",
    "begin; insert into item values (1, '')",
];
const LEFTOVERS: &str = "select (select count(*) from pg_locks where locktype = 'advisory') \
    + (select count(*) from pg_class where relname = 'mine') + (select count(*) from item)";
