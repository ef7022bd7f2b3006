//! What one holder leaves unfinished never reaches the next, and ordinary use keeps no caller waiting.

use std::io::Cursor;
use std::pin::pin;
use std::time::Duration;

use futures_util::{FutureExt, SinkExt};
use tollgate::{ErrorKind, Record, Request, Value};

use crate::fixture::{Database, Db, SLEEPING, assert_says};

const ITEM: &str = "create table item (id int primary key)";

async fn ordinary_use_returns_a_connection_ready() {
    let database = Database::with(&format!("{ITEM}; insert into item values (0)")).await;
    let db = Db::open(database.resource().ping_after(None)).await;
    db.pool.ready().await.unwrap();
    for id in 1..=50_i32 {
        let lease = async || {
            assert_eq!(db.pool.stats().idle, 1);
            db.pool.lease().await.unwrap()
        };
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
    assert_eq!(
        database.sql("select min(id), count(*) from item").await,
        "0|51"
    );
}

#[tokio::test]
async fn ordinary_use_returns_a_connection_ready_on_one_thread() {
    ordinary_use_returns_a_connection_ready().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn ordinary_use_returns_a_connection_ready_on_many_threads() {
    ordinary_use_returns_a_connection_ready().await;
}

#[tokio::test]
async fn a_transaction_left_open_is_rolled_back() {
    let database = Database::with(ITEM).await;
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
    let database = Database::with(ITEM).await;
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
    let database = Database::with(ITEM).await;
    let (relay, resource) = database.relayed().await;
    let db = Db::open(resource).await;
    let lease = db.pool.lease().await.unwrap();
    relay.hold_after("\nbegin\0");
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
        assert_says(&error, ErrorKind::Settings, "unrecognized configuration");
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
    let database = Database::with(ITEM).await;
    let db = database.open().await;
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
            assert_eq!(db.pool.stats().opened, 1);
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
