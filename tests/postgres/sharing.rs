//! Statements of many callers on one connection.

use std::ops::Deref;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use futures_util::future::join_all;
use tokio::task::JoinSet;
use tollgate::{ErrorKind, Request, Reset, Resource, Value};
use tollgate_test_support::postgres::{PgBouncer, PostgresServer, url_at};
use tollgate_test_support::{PATIENCE, Relay, eventually};

use crate::fixture::{Db, patient};

const SCHEMA: &str = "
    create table item (id int primary key, name text, count int not null default 0);
    insert into item select id, 'item ' || id from generate_series(0, 999) id;
    create table entry (id bigint)";

const LOOKUP: &str = "select name from item where id = $1";
const BUMP: &str = "update item set count = count + 1 where id = $1";

/// A server of its own, since one cast or operator can end every proof in a database. There is one at
/// a time: a second crowd would take the processor from the first, and slow statements do not share.
struct Server {
    server: PostgresServer,
    _turn: MutexGuard<'static, ()>,
}

impl Deref for Server {
    type Target = PostgresServer;

    fn deref(&self) -> &PostgresServer {
        &self.server
    }
}

fn server(more: &str) -> Server {
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    let builder = PostgresServer::builder().access("host all all 127.0.0.1/32 password");
    let server = builder.start();
    server.sql(&format!("{SCHEMA}; {more}"));
    Server { server, _turn }
}

fn resource(port: u16) -> Resource {
    let resource = patient(url_at(port) + "?sslmode=disable");
    resource.wait_timeout(PATIENCE)
}

/// Callers who each repeat some work.
struct Crowd {
    callers: JoinSet<()>,
    is_over: Arc<AtomicBool>,
    db: Db,
}

impl Crowd {
    /// `work` is given the caller's number.
    fn start<F>(db: &Db, work: impl Fn(Db, i32) -> F + Clone + Send + 'static) -> Self
    where
        F: Future<Output = ()> + Send,
    {
        let is_over = Arc::new(AtomicBool::new(false));
        let caller = |nth| {
            let (db, work, is_over) = (db.clone(), work.clone(), is_over.clone());
            async move {
                while !is_over.load(Relaxed) {
                    work(db.clone(), nth).await;
                }
            }
        };
        let (callers, db) = ((1..=32).map(caller).collect(), db.clone());
        Self {
            callers,
            is_over,
            db,
        }
    }

    /// Waits until so many more requests have shared a connection.
    async fn shares(&mut self, count: u64) {
        let goal = self.db.pool.stats().shared + count;
        eventually("requests share", async || {
            self.callers.try_join_next().transpose().unwrap();
            self.db.pool.stats().shared >= goal
        })
        .await;
    }

    async fn stop(self) {
        self.is_over.store(true, Relaxed);
        self.callers.join_all().await;
    }
}

async fn look_up(db: Db, id: i32) {
    let name = db.value(Request::new(LOOKUP).arg(id)).await;
    assert_eq!(name, format!("item {id}").into());
}

#[tokio::test(flavor = "multi_thread")]
async fn each_caller_gets_its_own_rows_or_error_whatever_the_others_do() {
    let server = server("");
    let db = Db::open(resource(server.port()).max(2)).await;
    let mut crowd = Crowd::start(&db, async |db: Db, id| {
        let divide =
            |by: i32| Request::new("select id / $2 from item where id = $1").args([id, by]);
        let error = db.get(divide(0)).await.unwrap_err();
        assert_eq!(
            (error.kind(), error.code()),
            (ErrorKind::Request, Some("22012"))
        );
        // It goes before it is sent, while it is in flight, or not at all.
        let turns = async {
            for _ in 0..id * id {
                tokio::task::yield_now().await;
            }
        };
        tokio::select! { _ = db.get(divide(2)) => {}, () = turns => {} }
        assert_eq!(db.value(divide(1)).await, id.into());
        let error = db.get(Request::new(LOOKUP).arg("seven")).await.unwrap_err();
        assert!(error.to_string().contains("argument $1"), "{error}");
        for _ in 0..20 {
            look_up(db.clone(), id).await;
        }
    });
    crowd.shares(10_000).await;
    crowd.stop().await;
    assert_eq!((db.pool.stats().peak, server.connections()), (2, 2));
}

#[tokio::test(flavor = "multi_thread")]
async fn shared_writes_take_effect_once_and_leave_the_session_as_it_was() {
    for reset in [Reset::Auto, Reset::Dirty] {
        write_and_look_at_the_session(reset).await;
    }
}

async fn write_and_look_at_the_session(reset: Reset) {
    let server = server("");
    let resource = resource(server.port()).on_connect(["set statement_timeout = '77s'"]);
    let (db, bumps) = (
        Db::open(resource.reset(reset)).await,
        Arc::new(AtomicI64::new(0)),
    );
    let counted = bumps.clone();
    let mut crowd = Crowd::start(&db, move |db, id| {
        counted.fetch_add(1, Relaxed);
        async move { assert_eq!(db.put(Request::new(BUMP).arg(id % 3)).await.unwrap(), 1) }
    });
    let limits = "select current_setting('statement_timeout') || current_setting('lock_timeout')";
    for _ in 0..10 {
        crowd.shares(100).await;
        assert_eq!(db.value(limits).await, "77s0".into());
        let lease = db.pool.lease().await.unwrap();
        assert_eq!(
            lease
                .query_one(limits, &[])
                .await
                .unwrap()
                .get::<_, &str>(0),
            "77s0"
        );
    }
    crowd.stop().await;
    assert_eq!(
        server.sql("select sum(count) from item"),
        bumps.load(Relaxed).to_string()
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn what_could_run_a_users_code_never_shares_and_leaks_nothing() {
    let server = server(
        "create function leak() returns int immutable language plpgsql as
            'begin perform set_config(''app.tenant'', ''leaked'', false); return 1; end';
        create function note() returns trigger language plpgsql as 'begin perform leak(); return new; end';
        create table triggered (id int);
        create trigger noted before insert on triggered for each row execute function note();
        create table defaulted (id int, other int default leak());
        create table checked (id int check (id > leak() - 2));
        create table ruled (id int);
        create rule noted as on insert to ruled do also select leak();
        create table parent (id int primary key);
        create table child (id int references parent on delete cascade);
        create trigger noted before delete on child for each row execute function note();
        create view viewed as select leak()",
    );
    let db = Db::open(resource(server.port())).await;
    let mut crowd = Crowd::start(&db, look_up);
    for statement in [
        "insert into triggered values (1)",
        "insert into defaulted values (1)",
        "insert into checked values (1)",
        "insert into ruled values (1)",
        "delete from parent",
        "table viewed",
        "select leak()",
    ] {
        crowd.shares(100).await;
        let tenant = "select coalesce(current_setting('app.tenant', true), '')";
        crowd.stop().await;
        let risky = Crowd::start(&db, move |db, _| async move {
            db.put(statement).await.unwrap();
        });
        let settled = db.pool.stats().shared;
        let goal = db.pool.stats().leases + 3000;
        while db.pool.stats().leases < goal {
            assert_eq!(db.value(tenant).await, "".into(), "{statement}");
        }
        risky.stop().await;
        assert_eq!(db.pool.stats().shared, settled, "{statement}");
        crowd = Crowd::start(&db, look_up);
    }
    crowd.stop().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_holder_of_a_lock_is_not_stuck_behind_its_waiter() {
    let server = server("");
    let db = Db::open(resource(server.port()).max(3)).await;
    let mut crowd = Crowd::start(&db, async |db: Db, id| {
        db.put(Request::new(BUMP).arg(id)).await.unwrap();
        look_up(db, id).await;
    });
    // A waiter goes alone while its statement counts as slow, as it does on a busy machine.
    let give_up = Instant::now() + 4 * PATIENCE;
    for round in 1.. {
        let mut holder = db.broker.scope();
        holder.put("db", Request::new(BUMP).arg(0)).await.unwrap();
        crowd.shares(1000).await;
        let bump = db.clone();
        let waiter = tokio::spawn(async move { bump.put(Request::new(BUMP).arg(0)).await });
        let waits = "select count(*) from pg_stat_activity where wait_event_type = 'Lock' \
            and query_start < now() - interval '200 ms'";
        // Each of these could be queued behind the waiter.
        while db.value(waits).await != Value::Int(1) {
            join_all((0..20).map(|id| look_up(db.clone(), id))).await;
        }
        holder.commit().await.unwrap();
        assert_eq!(waiter.await.unwrap().unwrap(), 1);
        let count = db.value("select count from item where id = 0").await;
        assert_eq!(count, Value::Int(2 * round));
        if server.log().contains("lock timeout") {
            break;
        }
        assert!(Instant::now() < give_up, "no waiter had shared");
    }
    crowd.stop().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_statement_that_turns_out_slow_or_large_runs_again_alone() {
    let server = server("");
    let db = Db::open(resource(server.port()).max(2)).await;
    for (query, large, rows) in [
        (
            "select count(*) from (select generate_series(1, $1::int)) one",
            5_000_000,
            1,
        ),
        (
            "select repeat('x', 100) from generate_series(1, $1::int)",
            20_000,
            20_000,
        ),
    ] {
        let ask =
            move |db: Db, size: i32| async move { db.get(Request::new(query).arg(size)).await };
        let mut crowd = Crowd::start(&db, move |db, _| async move {
            assert_eq!(ask(db, 1).await.unwrap().len(), 1);
        });
        // Now and then a request is given a connection to itself from the start.
        let give_up = Instant::now() + 4 * PATIENCE;
        for turn in 0.. {
            crowd.shares(2000).await;
            assert_eq!(ask(db.clone(), large).await.unwrap().len(), rows);
            match rows {
                1 if server.log().contains("statement timeout") => break,
                1 => assert!(Instant::now() < give_up, "no slow one had shared"),
                _ if turn == 3 => break,
                _ => {}
            }
        }
        crowd.stop().await;
    }
    assert_eq!(db.pool.stats().opened, 2);
}

/// Has a crowd write and read through `faults`, and compares what each was told with the table.
/// Gives how many writes were left in doubt.
async fn write_through(
    server: &PostgresServer,
    db: &Db,
    faults: impl AsyncFnOnce(&mut Crowd),
) -> usize {
    let outcomes = Arc::new(Mutex::new(Vec::new()));
    let (noted, serial) = (outcomes.clone(), Arc::new(AtomicI64::new(0)));
    let mut crowd = Crowd::start(db, move |db, _| {
        let (id, noted) = (serial.fetch_add(1, Relaxed), noted.clone());
        async move {
            let outcome = db
                .get(Request::new("insert into entry values ($1) returning id").arg(id))
                .await;
            let outcome = outcome.map(|rows| assert_eq!(rows[0].get("id"), Some(&id.into())));
            noted.lock().unwrap().push((id, outcome));
        }
    });
    faults(&mut crowd).await;
    crowd.stop().await;
    let stored = server.sql("select id from entry order by id");
    let stored = Vec::from_iter(stored.lines().map(|id| id.parse::<i64>().unwrap()));
    assert!(stored.is_sorted_by(|a, b| a < b), "a write was repeated");
    let mut unknown = 0;
    for (id, outcome) in outcomes.lock().unwrap().iter() {
        match (
            outcome.as_ref().map_err(|error| error.kind()),
            stored.binary_search(id).is_ok(),
        ) {
            (Err(ErrorKind::OutcomeUnknown), _) => unknown += 1,
            // The second error is that of a second attempt which has met a dead connection too.
            (Ok(()), true) | (Err(ErrorKind::Connection), false) => {}
            (_, is_stored) => panic!("{id}: {outcome:?}, and stored: {is_stored}"),
        }
    }
    unknown
}

#[tokio::test(flavor = "multi_thread")]
async fn cut_links_repeat_no_write_and_lose_none_that_was_confirmed() {
    let server = server("");
    let relay = Relay::start(server.port()).await;
    let db = Db::open(resource(relay.port()).max(2)).await;
    let others = "select pg_terminate_backend(pid) from pg_stat_activity where client_port > 0";
    let faults = async |crowd: &mut Crowd| {
        for _ in 0..3 {
            crowd.shares(300).await;
            relay.cut();
            crowd.shares(300).await;
            tokio::task::block_in_place(|| server.sql(others));
        }
    };
    assert!(write_through(&server, &db, faults).await > 6);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_poolers_farewell_is_no_proof_that_a_write_has_not_run() {
    let server = server("");
    let relay = Relay::start(server.port()).await;
    let pooler = PgBouncer::before(relay.port(), 4, "session");
    let db = Db::open(resource(pooler.port()).option("pooler", "session")).await;
    let faults = async |crowd: &mut Crowd| {
        for _ in 0..4 {
            crowd.shares(300).await;
            // The name of the driver's first statements, in a Bind.
            relay.cut_after("\0s");
            relay.marker_seen().await;
        }
    };
    assert!(write_through(&server, &db, faults).await > 4);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_row_beyond_the_limit_is_no_other_callers_error() {
    let large = "create table page (id int primary key, body text); alter table page alter body set storage external; \
        insert into page values (1, 'small'), (2, repeat('x', 70000000))";
    let server = server(large);
    let db = Db::open(resource(server.port())).await;
    let page = |id: i32| Request::new("select body from page where id = $1").arg(id);
    let readers = Crowd::start(&db, move |db, _| async move {
        if let Err(error) = db.get(page(1)).await {
            assert!(error.is_retry_safe(), "{error}");
            assert!(!error.to_string().contains("MiB"), "{error}");
        }
    });
    let faults = async |crowd: &mut Crowd| {
        for _ in 0..3 {
            crowd.shares(3000).await;
            let error = db.get(page(2)).await.unwrap_err();
            assert!(
                error.to_string().contains("a row or message of 67 MiB"),
                "{error}"
            );
        }
    };
    write_through(&server, &db, faults).await;
    readers.stop().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_changed_table_fails_no_caller() {
    let server = server("");
    let db = Db::open(resource(server.port()).max(2)).await;
    let mut crowd = Crowd::start(&db, async |db: Db, id| {
        let rows = db
            .get(Request::new("select * from item where id = $1").arg(id))
            .await;
        assert_eq!(rows.unwrap()[0].get("id"), Some(&id.into()));
    });
    for change in ["add note text", "alter id type bigint", "drop name"] {
        crowd.shares(1000).await;
        tokio::task::block_in_place(|| server.sql(&format!("alter table item {change}")));
    }
    crowd.shares(1000).await;
    crowd.stop().await;
}
