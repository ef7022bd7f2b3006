//! With default settings, a caller finds its session as a new connection would be.

use std::io::Cursor;
use std::pin::pin;

use futures_util::future::join_all;
use futures_util::{FutureExt, SinkExt};
use tollgate::postgres::Postgres;
use tollgate::postgres::tokio_postgres::{Client, Error};
use tollgate::{ErrorKind, Record, Request, Reset, Resource};
use tollgate_test_support::eventually;

use crate::fixture::{Database, Db, assert_says};

/// `run` does what it is told out of the adapter's sight, and so does an insert into `job`.
const SCHEMA: &str = "
    create sequence counter;
    create function run(code text) returns int language plpgsql as
        'begin execute code; return 1; end';
    create table job (code text);
    create function on_job() returns trigger language plpgsql as
        'begin execute new.code; return null; end';
    create trigger on_job before insert on job for each row execute function on_job();
    create function last_value() returns bigint language plpgsql as
        'begin return lastval(); exception when others then return null; end';
    create function is_seeded() returns bool language plpgsql as '
        declare found float8 = random();
        begin perform setseed(0.5); return found = random(); end'";

/// Everything that a session can keep, as one text.
const STATE: &str = "select concat_ws(' ', current_user, session_user, last_value(), is_seeded(),
    nullif(current_setting('app.tenant', true), ''), to_regclass('pg_temp.scratch'),
    nullif(current_setting('local.tenant', true), ''),
    (select string_agg(name || '=' || setting, ' ' order by name) from pg_settings
        where source = 'session' and name <> 'seed'),
    (select count(*) from pg_listening_channels()),
    (select count(*) from pg_cursors where name <> ''),
    (select count(*) from pg_prepared_statements where from_sql),
    (select count(*) from pg_locks where locktype = 'advisory' and pid = pg_backend_pid()))";

const CHANGES: &[&str] = &[
    "set app.tenant = 'a'",
    "set local.tenant = 'a'",
    "select set_config('app.tenant', 'b', false)",
    "update pg_settings set setting = '77777' where name = 'work_mem'",
    "/* a /* nested */ comment */ SET SESSION work_mem TO '77MB'",
    "reset lock_timeout",
    "reset all",
    "set search_path = pg_catalog",
    "set timezone = 'Asia/Tokyo'",
    "set client_encoding = 'latin1'",
    "set standard_conforming_strings = off",
    "set statement_timeout = 1",
    "set session characteristics as transaction isolation level serializable, read only",
    "set role pg_monitor",
    "set session authorization pg_monitor",
    "do $$ begin set work_mem = '77MB'; end $$",
    "create temporary table scratch ()",
    "create table pg_temp.scratch as select 1",
    "listen news",
    "declare pages cursor with hold for select 1",
    "prepare \"My Plan\" as select 1",
    "select pg_advisory_lock(pg_backend_pid())",
    "select nextval('counter')",
    "select setseed(0.5)",
];

async fn state(client: &Client) -> Result<String, Error> {
    Ok(client.query_one(STATE, &[]).await?.get(0))
}

/// Leaves `change` in a session by one of the ways there are. Some changes fail their own caller.
async fn leave(db: &Db, change: &str, rng: &mut fastrand::Rng) -> String {
    let quoted = change.replace('\'', "''");
    let sql = match rng.u8(..3) {
        0 => change.to_owned(),
        1 => format!("select run('{quoted}')"),
        _ => format!("insert into job values ('{quoted}')"),
    };
    let way = rng.u8(..9);
    match way {
        0 => drop(db.get(&*sql).await),
        1 => drop(db.put(&*sql).await),
        2 => drop(
            db.put(Request::new("job").body(Record::new().with("code", change)))
                .await,
        ),
        3 | 4 => {
            let mut scope = db.broker.scope();
            if scope.put("db", &*sql).await.is_ok() && way == 3 {
                let _ = scope.commit().await;
            }
        }
        _ => {
            let lease = db.pool.lease().await.unwrap();
            match way {
                5 => drop(lease.batch_execute(&sql).await),
                6 => drop(
                    lease
                        .batch_execute(&format!("{sql}; commit; select 1 / 0"))
                        .await,
                ),
                7 => drop(lease.batch_execute(&sql).now_or_never()),
                _ => match lease.prepare_cached(&sql).await {
                    Ok(statement) => drop(lease.execute(&statement, &[]).await),
                    Err(error) => panic!("{sql}: {error:?}"),
                },
            }
        }
    }
    format!("`{sql}` by way {way}")
}

async fn random_callers(set_up: impl Fn(Resource) -> Resource, seed: u64, rounds: usize) {
    let database = Database::with(SCHEMA).await;
    let resource = set_up(database.resource());
    let new = Db::open(resource.clone()).await.value(STATE).await;
    let new = new.as_str().unwrap();
    assert!(new.contains("lock_timeout=7000"), "{new}");

    let db = Db::open(resource.max(2)).await;
    let caller = async |number: u64| {
        let mut rng = fastrand::Rng::with_seed(seed * 10 + number);
        for _ in 0..rounds {
            let change = CHANGES[rng.usize(..CHANGES.len())];
            let left = leave(&db, change, &mut rng).await;
            let found = match rng.u8(..3) {
                0 => db.value(STATE).await.as_str().unwrap().to_owned(),
                1 => state(&db.pool.lease().await.unwrap()).await.expect(&left),
                _ => {
                    let lease = db.pool.lease().await.unwrap();
                    let (first, found) = tokio::join!(lease.batch_execute(""), state(&lease));
                    first.and(found).expect(&left)
                }
            };
            assert_eq!(found, new, "seed {seed}, after {left}");
        }
    };
    join_all((0..3).map(caller)).await;
}

const SET_UP: &str = "set lock_timeout = '7s'; select set_config('app.region', 'a;b', false)";

#[tokio::test(flavor = "multi_thread")]
async fn random_callers_leave_nothing_behind() {
    random_callers(|resource| resource.on_connect([SET_UP]), 1, 200).await;
}

#[tokio::test]
async fn random_callers_leave_nothing_behind_with_reset_always() {
    let always = |resource: Resource| resource.on_connect([SET_UP]).reset(Reset::Always);
    random_callers(always, 2, 50).await;
}

#[tokio::test]
async fn random_callers_leave_nothing_behind_with_a_hook() {
    let hooked = |resource: Resource| {
        resource.after_connect::<Postgres>(|client| {
            Box::pin(async { Ok(client.batch_execute(SET_UP).await?) })
        })
    };
    random_callers(hooked, 3, 50).await;
}

#[tokio::test]
async fn on_connect_may_prepare_statements_and_make_temporary_tables() {
    let database = Database::new().await;
    let set_up = ["create temp table mine (id int)", "prepare one as select 1"];
    let db = Db::open(database.resource().on_connect(set_up)).await;
    let backend = db.backend().await;
    for _ in 0..3 {
        assert_eq!(db.value("select count(*) from mine").await, 0.into());
        db.put("insert into mine values (1)").await.unwrap();
        assert_eq!(db.value("execute one").await, 1.into());
    }
    assert_eq!(db.backend().await, backend);
}

#[tokio::test]
async fn reset_dirty_trusts_a_lease_but_not_a_get() {
    let database = Database::with(SCHEMA).await;
    let db = Db::open(database.resource().reset(Reset::Dirty)).await;
    let lease = db.pool.lease().await.unwrap();
    lease.batch_execute("set app.tenant = 'a'").await.unwrap();
    drop(lease);
    assert_eq!(db.value("show app.tenant").await, "a".into());
    db.get("select run('set app.tenant = 2')").await.unwrap();
    assert_eq!(db.value("show app.tenant").await, "".into());
}

#[tokio::test]
async fn a_reset_takes_no_round_trip_and_keeps_the_cached_statements() {
    let database = Database::new().await;
    let (relay, resource) = database.relayed().await;
    let db = Db::open(resource.ping_after(None).on_connect([SET_UP])).await;
    let swap = "select coalesce(current_setting('app.tenant', true), '') as old, \
        set_config('app.tenant', 'a', false)";
    db.get(swap).await.unwrap();
    let before = relay.round_trips();
    for _ in 0..100 {
        assert_eq!(db.value(swap).await, "".into());
    }
    // A reset also goes by itself if a tick of the clock finds the connection idle.
    let round_trips = relay.round_trips() - before;
    assert!((100..150).contains(&round_trips), "{round_trips}");
}

#[tokio::test]
async fn a_lock_is_freed_though_nobody_comes_next() {
    let database = Database::new().await;
    let db = Db::open(database.resource().ping_every(None)).await;
    let backend = db.backend().await.as_i64().unwrap();
    let locks = format!("select count(*) from pg_locks where pid = {backend}");
    for _ in 0..2 {
        let lease = db.pool.lease().await.unwrap();
        let lock = "select pg_advisory_lock(pg_backend_pid())";
        lease.batch_execute(lock).await.unwrap();
        assert_eq!(database.sql(&locks).await, "1");
        drop(lease);
        eventually("it is free", async || database.sql(&locks).await == "0").await;
        database.until_sessions("state = 'idle'", 1).await;
    }
    assert_eq!(db.backend().await, backend.into());
}

#[tokio::test]
async fn a_lease_that_is_held_keeps_its_state_while_other_resets_come_due() {
    let database = Database::new().await;
    let db = Db::open(database.resource().max(2)).await;
    let change = "set app.tenant = 'a'; select pg_advisory_lock(pg_backend_pid())";
    db.get("select random()").await.unwrap();
    let (held, other) = (
        db.pool.lease().await.unwrap(),
        db.pool.lease().await.unwrap(),
    );
    held.batch_execute(change).await.unwrap();
    other.batch_execute(change).await.unwrap();
    drop(other);
    let locked = "pid in (select pid from pg_locks where locktype = 'advisory')";
    database.until_sessions(locked, 1).await;
    let tenant = held.query_one("show app.tenant", &[]).await.unwrap();
    assert_eq!(tenant.get::<_, &str>(0), "a");
}

#[tokio::test]
async fn any_request_can_follow_a_reset_and_none_undoes_it() {
    let database = Database::with("create table item (id int)").await;
    let db = database.open().await;
    let dirty = async || {
        db.put("set app.tenant = 'a'").await.unwrap();
        db.pool.lease().await.unwrap()
    };
    for (first, works) in [
        ("select 1 / 0", false),
        ("selec", false),
        ("vacuum item", true),
        ("create index concurrently on item (id)", true),
        ("begin isolation level serializable; rollback", true),
        ("rollback", true),
    ] {
        for is_simple in [true, false] {
            let lease = dirty().await;
            let outcome = match is_simple || first.contains(';') {
                true => lease.batch_execute(first).await,
                false => lease.execute_typed(first, &[]).await.map(drop),
            };
            assert_eq!(outcome.is_ok(), works, "{first}: {outcome:?}");
            let tenant = lease.query_one("show app.tenant", &[]).await.unwrap();
            assert_eq!(tenant.get::<_, &str>(0), "", "{first}");
        }
    }
    let lease = db.pool.lease().await.unwrap();
    let copy = lease.prepare_cached("copy item from stdin").await.unwrap();
    drop(lease);
    let lease = dirty().await;
    let mut sink = pin!(lease.copy_in(&copy).await.unwrap());
    sink.send(Cursor::new("1\n")).await.unwrap();
    assert_eq!(sink.finish().await.unwrap(), 1);
    assert_eq!(db.pool.stats().opened, 1);
}

/// With the relay stalled, the holder sends three inserts before the reset ahead of them is answered.
async fn three_inserts_behind_a_reset(change: &str) -> (Database, Vec<Result<(), Error>>) {
    let schema = format!("{SCHEMA}; create table item (tenant text); create table needed ()");
    let database = Database::with(&schema).await;
    let (relay, resource) = database.relayed().await;
    let db = Db::open(resource.ping_after(None).on_connect(["select from needed"])).await;
    let insert = "insert into item values (current_setting('app.tenant'))";
    let lease = db.pool.lease().await.unwrap();
    let prepared = lease.prepare_cached(insert).await.unwrap();
    let change = format!("set app.tenant = 'a'; {change}");
    lease.batch_execute(&change).await.unwrap();
    relay.stall();
    drop(lease);
    let lease = db.pool.lease().await.unwrap();
    let simple = format!("rollback; {insert}");
    let (first, second, third, ()) = tokio::join!(
        lease.execute(&prepared, &[]),
        lease.batch_execute(&simple),
        lease.execute(&prepared, &[]),
        async { relay.release() }
    );
    (database, vec![first.map(drop), second, third.map(drop)])
}

#[tokio::test]
async fn nothing_runs_behind_a_reset_that_fails() {
    let (database, outcomes) = three_inserts_behind_a_reset("drop table needed").await;
    assert!(outcomes.iter().all(Result::is_err), "{outcomes:?}");
    assert_eq!(database.sql("select count(*) from item").await, "0");
}

#[tokio::test]
async fn requests_that_a_failed_reset_had_skipped_run_once_in_a_clean_session() {
    let prepare = "select run('prepare mine as select 1')";
    let (database, outcomes) = three_inserts_behind_a_reset(prepare).await;
    assert!(outcomes.iter().all(Result::is_ok), "{outcomes:?}");
    let tenants = "select count(*), max(tenant) from item";
    assert_eq!(database.sql(tenants).await, "3|");
}

#[tokio::test]
async fn a_cached_statement_that_a_holder_has_replaced_never_runs() {
    let database = Database::with(SCHEMA).await;
    let find = "select name from pg_prepared_statements where statement = 'select 1'";
    for wrapped in [false, true] {
        let db = database.open().await;
        assert_eq!(db.value("select 1").await, 1.into());
        let lease = db.pool.lease().await.unwrap();
        let name: String = lease.query_one(find, &[]).await.unwrap().get(0);
        let replace = format!("deallocate {name}; prepare {name} as select 2");
        let sql = match wrapped {
            true => format!("select run('{replace}')"),
            false => replace,
        };
        lease.batch_execute(&sql).await.unwrap();
        drop(lease);
        assert_eq!(db.value("select 1").await, 1.into());
    }
}

#[tokio::test]
async fn the_cache_carries_no_holders_time_zone_or_tables_to_the_next() {
    let database = Database::with("create table item (id int); insert into item values (1)").await;
    let db = database.open().await;
    let midnight = "select extract(epoch from '1970-01-02'::timestamptz)::int";
    let ask = async |first: &str, query: &str| {
        let lease = db.pool.lease().await.unwrap();
        lease.batch_execute(first).await.unwrap();
        let statement = lease.prepare_cached(query).await.unwrap();
        let row = lease.query_one(&statement, &[]).await.unwrap();
        (row.len(), row.get::<_, i32>(0))
    };
    assert_eq!(ask("set timezone = 'Asia/Tokyo'", midnight).await.1, 54000);
    assert_eq!(ask("", midnight).await.1, 86400);
    // The server does not report the second of two equal changes.
    ask("set timezone = 'Asia/Tokyo'", "select 1").await;
    assert_eq!(ask("set timezone = 'Asia/Tokyo'", midnight).await.1, 54000);
    assert_eq!(ask("", midnight).await.1, 86400);

    let shadow = "create temp table item as select 2 as a, 3 as b";
    assert_eq!(ask(shadow, "table item").await, (2, 2));
    assert_eq!(ask("", "table item").await, (1, 1));
    assert_eq!(ask(shadow, "table item").await, (2, 2));
}

#[tokio::test]
async fn a_library_that_a_holder_has_loaded_goes_with_its_connection() {
    let database = Database::new().await;
    let db = database.open().await;
    db.put("load 'auto_explain'").await.unwrap();
    let error = db.get("show auto_explain.log_analyze").await.unwrap_err();
    assert_says(&error, ErrorKind::Request, "unrecognized");
}

#[tokio::test]
async fn a_row_beyond_the_limit_is_refused_but_a_lease_reads_it() {
    let database = Database::new().await;
    let db = database.open().await;
    let huge = "select repeat(repeat('x', 1024), 65 * 1024)";
    let error = db.get(huge).await.unwrap_err();
    assert_says(
        &error,
        ErrorKind::Request,
        "limit for a get or put is 64 MiB",
    );
    assert!(!error.is_retry_safe());
    db.get("select 1").await.unwrap();
    let row = db.pool.lease().await.unwrap().query_one(huge, &[]).await;
    assert_eq!(row.unwrap().get::<_, &str>(0).len(), 65 << 20);
}

#[tokio::test]
async fn a_token_cancels_nothing_once_its_lease_has_ended() {
    let database = Database::new().await;
    let (relay, resource) = database.relayed().await;
    let db = Db::open(resource).await;
    for was_used in [false, true] {
        let lease = db.pool.lease().await.unwrap();
        let token = lease.cancel_token();
        if was_used {
            token.cancel_query().await.unwrap();
        }
        drop(lease);
        let (next, connections) = (db.pool.lease().await.unwrap(), relay.accepted());
        token.cancel_query().await.unwrap();
        assert_eq!(relay.accepted(), connections);
        next.cancel_token().cancel_query().await.unwrap();
        assert_eq!(relay.accepted(), connections + 1);
    }
    assert_eq!(db.pool.stats().opened, 1);
}

#[tokio::test]
async fn a_role_may_have_any_defaults_for_its_transactions() {
    let database = Database::new().await;
    let role = &database.role;
    let defaults = format!(
        "alter role {role} set default_transaction_isolation = serializable;
         alter role {role} set default_transaction_read_only = on; alter role {role} nosuperuser"
    );
    database.sql(&defaults).await;
    let db = database.open().await;
    for _ in 0..3 {
        db.get("select random()").await.unwrap();
        let level = db.value("show transaction_isolation").await;
        assert_eq!(level, "serializable".into());
    }
    assert_eq!(db.pool.stats().opened, 1);
}
