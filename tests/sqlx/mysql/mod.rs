//! The words of MySQL for the tests that both databases share.

#[path = "../orm.rs"]
mod orm;
mod own;
#[path = "../promises.rs"]
mod promises;
#[path = "../queries.rs"]
mod queries;
#[path = "../rig.rs"]
mod rig;

use sqlx::MySql as Db;
use tollgate_test_support::mysql::{MySqlServer as Server, url_at};

fn start() -> Server {
    Server::start()
}

const INSERT: &str = "insert into item values (?, ?)";
const MANY: &str = "with recursive t(n) as (select 1 union all select n + 1 from t where n < 1000) \
    select cast(n as signed), repeat('x', 200) from t";
const SESSION: &str = "select cast(connection_id() as signed)";
const SESSIONS: &str =
    "select count(*) from information_schema.processlist where user = 'tollgate'";
const SLEEP: &str = "select sleep(600)";
const SLEEPERS: &str =
    "select count(*) from information_schema.processlist where state = 'User sleep'";
const TENANT: &str = "select cast(@app.tenant as char)";

const ON_CONNECT: &str = "set innodb_lock_wait_timeout = 7";
const SET_UP: &str = "select cast(@@innodb_lock_wait_timeout as signed)";
const DEEDS: &[&str] = &[
    "set innodb_lock_wait_timeout = 1",
    "select get_lock('mine', 0)",
    "set @mine = 1",
    "begin; insert into item values (1, '')",
];
const LEFTOVERS: &str = "select cast((is_used_lock('mine') is not null) + (@mine is not null) \
    + (select count(*) from item) as signed)";
