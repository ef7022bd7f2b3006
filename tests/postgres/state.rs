//! What one holder leaves behind never reaches the next, and ordinary use costs no reset.

use std::io::Cursor;
use std::pin::pin;
use std::time::Duration;

use futures_util::{FutureExt, SinkExt};
use tollgate::{ErrorKind, Record, Request, Reset, Value};

use crate::fixture::{Database, Db, SLEEPING, assert_says};

/// `on_connect` runs after each connect and each reset, so this counts them.
const COUNTER: &str = "create sequence setups; create table item (id int primary key)";

async fn counting(database: &Database) -> Db {
    Db::open(database.resource().on_connect(["select nextval('setups')"])).await
}

async fn setups(db: &Db) -> i64 {
    db.value("select last_value from setups")
        .await
        .as_i64()
        .unwrap()
}

async fn ordinary_use_costs_no_reset() {
    let database = Database::with(&format!("{COUNTER}; insert into item values (0)")).await;
    let db = counting(&database).await;
    for id in 1..=50_i32 {
        let lease = async || db.pool.lease().await.unwrap();
        // The statement is closed as the lease ends, or, kept alive by its rows, after that.
        lease().await.execute("select 1", &[]).await.unwrap();
        let rows = lease().await.query("select 1", &[]).await.unwrap();
        drop(rows);
        lease()
            .await
            .execute("insert into item values (0)", &[])
            .await
            .unwrap_err();
        lease().await.batch_execute("selec").await.unwrap_err();

        let mut client = lease().await;
        let transaction = client.transaction().await.unwrap();
        transaction
            .execute("insert into item values ($1)", &[&-id])
            .await
            .unwrap();
        if id % 2 == 0 {
            transaction.execute("select 1 / 0", &[]).await.unwrap_err();
        }
        drop(transaction);
        drop(client);

        let mut client = lease().await;
        let transaction = client.transaction().await.unwrap();
        transaction
            .batch_execute("set local work_mem = '8MB'")
            .await
            .unwrap();
        transaction.commit().await.unwrap();
        drop(client);

        let mut client = lease().await;
        let mut transaction = client.transaction().await.unwrap();
        drop(transaction.transaction().await.unwrap());
        drop(transaction);
        drop(client);

        db.get("select 1 / 0").await.unwrap_err();
        db.put("update item set id = id where false").await.unwrap();
        let record = || Request::new("item").body(Record::new().with("id", id));
        db.put(record()).await.unwrap();
        db.put(record()).await.unwrap_err();
    }
    assert_eq!(setups(&db).await, 1);
    assert_eq!(
        database.sql("select min(id), count(*) from item").await,
        "0|51"
    );
}

#[tokio::test]
async fn ordinary_use_costs_no_reset_on_one_thread() {
    ordinary_use_costs_no_reset().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn ordinary_use_costs_no_reset_on_many_threads() {
    ordinary_use_costs_no_reset().await;
}

#[tokio::test]
async fn a_transaction_left_open_is_rolled_back() {
    let database = Database::with(COUNTER).await;
    let db = database.open().await;
    let backend = db.backend().await;
    for (id, left) in (1..).zip([
        "begin",
        "begin; insert into item values (0)",
        "begin; select 1 / 0",
    ]) {
        let _ = db.pool.lease().await.unwrap().batch_execute(left).await;
        db.put(Request::new("insert into item values ($1)").arg(id))
            .await
            .unwrap();
    }
    assert_eq!(database.sql("table item order by id").await, "1\n2\n3");
    assert_eq!(db.backend().await, backend);
}

#[tokio::test]
async fn a_begin_that_the_driver_has_not_yet_written_is_seen() {
    let database = Database::with(COUNTER).await;
    let db = database.open().await;
    // On this one thread the driver's task cannot run between the request and the return.
    let lease = db.pool.lease().await.unwrap();
    assert!(lease.batch_execute("begin").now_or_never().is_none());
    drop(lease);
    db.put("insert into item values (1)").await.unwrap();

    let mut lease = db.pool.lease().await.unwrap();
    assert!(lease.transaction().now_or_never().is_none());
    drop(lease);
    db.put("insert into item values (2)").await.unwrap();
    assert_eq!(database.sql("table item order by id").await, "1\n2");
    assert_eq!(database.sessions("state like 'idle in%'").await, 0);
}

#[tokio::test]
async fn a_begin_that_is_cancelled_on_the_wire_leaves_no_transaction() {
    let database = Database::with(COUNTER).await;
    let (relay, resource) = database.relayed().await;
    let db = Db::open(resource).await;
    let lease = db.pool.lease().await.unwrap();
    relay.hold_after("begin");
    tokio::select! {
        _ = lease.batch_execute("begin") => unreachable!(),
        () = database.until_sessions("state = 'idle in transaction'", 1) => {}
    }
    drop(lease);
    let (put, ()) = tokio::join!(db.put("insert into item values (1)"), async {
        relay.release()
    });
    put.unwrap();
    assert_eq!(database.sql("table item").await, "1");
    assert_eq!(database.sessions("state like 'idle in%'").await, 0);
}

/// Everything that a session can keep.
const STATE: &str = "select current_user::text, session_user::text, current_setting('work_mem'), \
    current_setting('lock_timeout'), to_regclass('pg_temp.scratch') is null, \
    (select count(*) from pg_listening_channels()), (select count(*) from pg_cursors where name <> ''), \
    (select count(*) from pg_prepared_statements where from_sql), pg_backend_pid(), \
    (select count(*) from pg_locks where locktype = 'advisory' and pid = pg_backend_pid())";

const CHANGES: &[&str] = &[
    "set work_mem = '77MB'",
    "/* a /* nested */ comment */ SET SESSION work_mem TO '77MB'",
    "reset lock_timeout",
    "select pg_catalog.set_config('work_mem', '77MB', false)",
    "do $$ begin set work_mem = '77MB'; end $$",
    "create temporary table scratch ()",
    "select 1 into temp scratch",
    "listen news",
    "declare pages cursor with hold for select 1",
    "prepare \"My Plan\" as select 1",
    "select pg_advisory_lock(pg_backend_pid())",
    "set role pg_monitor",
    "set session authorization pg_monitor",
];

#[tokio::test]
async fn a_get_or_put_that_changes_the_session_has_it_reset() {
    let database = Database::new().await;
    let db = Db::open(database.resource().on_connect(["set lock_timeout = '7s'"])).await;
    let fresh = db.get(STATE).await.unwrap();
    assert_eq!(fresh[0].values()[3], "7s".into());
    for change in CHANGES {
        db.get(*change).await.unwrap();
        assert_eq!(db.get(STATE).await.unwrap(), fresh, "{change}");
    }
}

#[tokio::test]
async fn reset_always_clears_what_a_lease_did_and_applies_on_connect_again() {
    let database = Database::new().await;
    let resource = database.resource().on_connect(["set lock_timeout = '7s'"]);
    let db = Db::open(resource.reset(Reset::Always)).await;
    let fresh = db.get(STATE).await.unwrap();
    assert_eq!(fresh[0].values()[3], "7s".into());
    for change in CHANGES {
        db.pool
            .lease()
            .await
            .unwrap()
            .batch_execute(change)
            .await
            .unwrap();
        assert_eq!(db.get(STATE).await.unwrap(), fresh, "{change}");
    }
}

#[tokio::test]
async fn a_wrong_on_connect_or_hook_fails_callers_at_once() {
    let database = Database::new().await;
    let hooked = database
        .resource()
        .after_connect::<tollgate::postgres::Postgres>(|client| {
            Box::pin(async { Ok(client.batch_execute("set no_such = 1").await?) })
        });
    for resource in [database.resource().on_connect(["set no_such = 1"]), hooked] {
        let error = Db::open(resource).await.get("select 1").await.unwrap_err();
        assert_says(&error, ErrorKind::Settings, "no_such");
    }
}

#[tokio::test]
async fn a_reset_cancels_every_query_that_was_left_running() {
    let database = Database::new().await;
    let db = database.open().await;
    let backend = db.backend().await;
    let lease = db.pool.lease().await.unwrap();
    for _ in 0..3 {
        assert!(
            lease
                .batch_execute("select pg_sleep(600)")
                .now_or_never()
                .is_none()
        );
    }
    database.until_sessions(SLEEPING, 1).await;
    drop(lease);
    assert_eq!(db.backend().await, backend);
}

#[tokio::test]
async fn a_disconnect_cancels_the_query_and_waits_for_the_server() {
    let database = Database::new().await;
    let (relay, resource) = database.relayed().await;
    let db = Db::open(resource).await;
    let lease = db.pool.lease().await.unwrap();
    assert!(
        lease
            .batch_execute("select pg_sleep(600)")
            .now_or_never()
            .is_none()
    );
    database.until_sessions(SLEEPING, 1).await;
    lease.discard();
    // With room for one, this connection opens only once the server has let the other go.
    db.pool.ready().await.unwrap();
    assert_eq!(database.sessions("true").await, 1);
    assert_eq!(database.sessions(SLEEPING).await, 0);

    db.broker.shutdown(Duration::from_secs(30)).await.unwrap();
    assert_eq!((relay.open(), database.sessions("true").await), (0, 0));
}

#[tokio::test]
async fn a_copy_through_a_lease_is_followed_to_its_end() {
    let database = Database::with(COUNTER).await;
    let db = counting(&database).await;
    for (line, finish) in [("1\n", true), ("2\n", false)] {
        let lease = db.pool.lease().await.unwrap();
        {
            let mut sink = pin!(lease.copy_in("copy item from stdin").await.unwrap());
            sink.send(Cursor::new(line)).await.unwrap();
            if finish {
                assert_eq!(sink.finish().await.unwrap(), 1);
            }
        }
        drop(lease);
        assert_eq!(db.value("table item").await, Value::Int(1));
        if finish {
            assert_eq!(setups(&db).await, 1);
        }
    }
    let lease = db.pool.lease().await.unwrap();
    assert!(
        lease
            .copy_in::<_, &[u8]>("copy nowhere from stdin")
            .await
            .is_err()
    );
    drop(lease);
    assert_eq!(db.value("select 7").await, 7.into());
}
