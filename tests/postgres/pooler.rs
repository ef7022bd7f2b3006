//! Behind a real PgBouncer in transaction mode.

use std::io::Cursor;
use std::pin::pin;

use futures_util::future::join_all;
use futures_util::{FutureExt, SinkExt};
use tokio::time::timeout;
use tollgate::postgres::tokio_postgres::{self, NoTls};
use tollgate::{ErrorKind, Record, Request, Reset, Resource};
use tollgate_test_support::postgres::{PASSWORD, PgBouncer};
use tollgate_test_support::{PATIENCE, eventually};

use crate::fixture::{Database, Db, assert_says, patient, refusal};

/// Starts a PgBouncer whose three server connections are open, and find this test's schema.
async fn pooler(database: &Database) -> (PgBouncer, Resource) {
    let bouncer = PgBouncer::start(&database.server, 3);
    let resource = patient(bouncer.url());
    let db = Db::open(resource.clone().max(3)).await;
    let mut leases = Vec::new();
    for _ in 0..3 {
        let lease = db.pool.lease().await.unwrap();
        let role = &database.role;
        lease
            .batch_execute(&format!("begin; set search_path = {role}"))
            .await
            .unwrap();
        leases.push(lease);
    }
    for lease in leases {
        lease.batch_execute("commit").await.unwrap();
    }
    assert_ne!(db.backend().await, db.backend().await);
    (bouncer, resource)
}

#[tokio::test(flavor = "multi_thread")]
async fn gets_puts_and_leases_need_no_state_on_the_server() {
    let database = Database::with(
        "create type mood as enum ('sad', 'glad'); create type pair as (m mood, n int); \
         create table item (id int primary key, m mood, p pair)",
    )
    .await;
    let (_bouncer, resource) = pooler(&database).await;
    let db = Db::open(resource.max(4)).await;
    let callers = (0..40_i32).map(|n| {
        let db = db.clone();
        tokio::spawn(async move {
            let pair = Record::new().with("m", "glad").with("n", n);
            let item = |id| {
                Record::new()
                    .with("id", id)
                    .with("m", "sad")
                    .with("p", pair.clone())
            };
            let records: Vec<_> = (n * 1000..n * 1000 + 310).map(item).collect();
            assert_eq!(
                db.put(Request::new("item").body(records.clone()))
                    .await
                    .unwrap(),
                310
            );
            let again = Request::new("item").body(records).key(["id"]);
            assert_eq!(db.put(again).await.unwrap(), 310);
            let find = Request::new("select * from item where id = $1").arg(n * 1000);
            assert_eq!(db.get(find).await.unwrap(), [item(n * 1000)]);
            db.get("select 1 / 0").await.unwrap_err();

            let mut lease = db.pool.lease().await.unwrap();
            let echo = lease
                .prepare_cached("select $1::int, 'sad'::mood")
                .await
                .unwrap();
            for _ in 0..3 {
                assert_eq!(
                    lease
                        .query_one(&echo, &[&n])
                        .await
                        .unwrap()
                        .get::<_, i32>(0),
                    n
                );
            }
            lease.execute("selec", &[]).await.unwrap_err();
            let transaction = lease.transaction().await.unwrap();
            let delete = "delete from item where id = $1";
            assert_eq!(
                transaction.execute(delete, &[&(n * 1000)]).await.unwrap(),
                1
            );
            if n % 2 == 0 {
                transaction.commit().await.unwrap();
            }
        })
    });
    for outcome in join_all(callers).await {
        outcome.unwrap();
    }
    assert_eq!(db.get("table item").await.unwrap().len(), 40 * 310 - 20);
    for _ in 0..3 {
        assert_eq!(
            db.value("select count(*) from pg_prepared_statements")
                .await,
            0.into()
        );
    }
    assert_eq!(db.pool.stats().closed.values().sum::<u64>(), 0);
}

#[tokio::test]
async fn portals_copies_and_changes_of_the_schema_work() {
    let database = Database::with("create table item (id int)").await;
    let (_bouncer, resource) = pooler(&database).await;
    let db = Db::open(resource).await;
    let mut lease = db.pool.lease().await.unwrap();
    let mut sink = pin!(lease.copy_in("copy item from stdin").await.unwrap());
    sink.send(Cursor::new("1\n2\n")).await.unwrap();
    assert_eq!(sink.finish().await.unwrap(), 2);

    let transaction = lease.transaction().await.unwrap();
    let portal = transaction.bind("table item", &[]).await.unwrap();
    for id in [1, 2] {
        transaction.execute("select 0", &[]).await.unwrap();
        let page = transaction.query_portal(&portal, 1).await.unwrap();
        assert_eq!(page[0].get::<_, i32>(0), id);
    }
    transaction.commit().await.unwrap();

    // The two types have one size, so nothing but the check would tell them apart.
    let held = lease.prepare_cached("table item").await.unwrap();
    database.sql("alter table item alter id type float4").await;
    let stale = lease.query(&held, &[]).await.unwrap_err();
    assert!(
        stale
            .as_db_error()
            .unwrap()
            .message()
            .contains("columns have changed")
    );
    let fresh = lease.prepare_cached("table item").await.unwrap();
    assert_eq!(
        lease.query(&fresh, &[]).await.unwrap()[0].get::<_, f32>(0),
        1.0
    );
    drop(lease);

    assert_eq!(db.value("table item limit 1").await, 1.0.into());
    database
        .sql("alter table item add name text default 'x'")
        .await;
    let item = Record::new().with("id", 1.0).with("name", "x");
    assert_eq!(db.get("table item limit 1").await.unwrap(), [item]);
}

#[tokio::test]
async fn a_reset_ends_the_transaction_and_leaves_the_shared_session_alone() {
    let database = Database::with("create table item (id int)").await;
    let (_bouncer, resource) = pooler(&database).await;
    let db = Db::open(resource.reset(Reset::Always)).await;
    let lease = db.pool.lease().await.unwrap();
    let left = "begin; insert into item values (0); select pg_sleep(600)";
    assert!(lease.batch_execute(left).now_or_never().is_none());
    let running = format!(
        "select count(*) from pg_stat_activity where wait_event = 'PgSleep' and query = '{left}'"
    );
    eventually("it runs", async || database.sql(&running).await == "1").await;
    drop(lease);
    // Each server connection must still have the search path that the test gave it.
    for _ in 0..6 {
        db.put("insert into item values (1)").await.unwrap();
    }
    assert_eq!(database.sql(&running).await, "0");
    assert_eq!(
        database.sql("select min(id), count(*) from item").await,
        "1|6"
    );

    let error = db.put("set work_mem = '77MB'").await.unwrap_err();
    assert_says(&error, ErrorKind::Request, "SET LOCAL");
}

#[tokio::test]
async fn no_setting_makes_one_clients_statement_run_for_anothers() {
    let database = Database::with("create table item (id int); insert into item values (0)").await;
    let (bouncer, resource) = pooler(&database).await;
    let role = &database.role;
    for mode in ["auto", "transaction", "session"] {
        let db = Db::open(resource.clone().option("pooler", mode)).await;
        let lease = db.pool.lease().await.unwrap();
        let select = lease.prepare("select 1").await.unwrap();
        // Another process, whose driver has come to the same number, meets every session.
        let driver_name = format!("{select:?}");
        let driver_name = driver_name.split('"').nth(1).unwrap();
        let (other, io) = tokio_postgres::connect(&bouncer.url(), NoTls)
            .await
            .unwrap();
        tokio::spawn(io);
        for _ in 0..3 {
            let update = format!("prepare {driver_name} as update {role}.item set id = 1");
            other.batch_execute(&update).await.unwrap();
        }
        for _ in 0..3 {
            match lease.query_one(&select, &[]).await {
                Ok(row) => assert_eq!(row.get::<_, i32>(0), 1),
                Err(error) => assert_eq!(mode, "session", "{error:?}"),
            }
        }
        assert_eq!(database.sql("table item").await, "0", "{mode}");
    }
}

#[tokio::test]
async fn a_check_says_whose_the_session_is() {
    let database = Database::new().await;
    let (_bouncer, resource) = pooler(&database).await;
    let behind = Db::open(resource).await.broker.check("db").await.unwrap();
    assert!(
        behind
            .warning
            .unwrap()
            .contains("sessions are the pooler's")
    );
    let direct = database.open().await.broker.check("db").await.unwrap();
    assert_eq!(direct.warning, None);
}

#[tokio::test]
async fn a_wrong_password_is_explained() {
    let database = Database::new().await;
    let (bouncer, _) = pooler(&database).await;
    let error = refusal(bouncer.url().replace(PASSWORD, "marker")).await;
    assert_eq!(error.kind(), ErrorKind::Authentication, "{error}");
}

#[tokio::test]
async fn requests_sent_together_each_get_their_own_answer() {
    let database = Database::new().await;
    let (_bouncer, resource) = pooler(&database).await;
    let lease = Db::open(resource).await.pool.lease().await.unwrap();
    // The large ones reach the pooler in pieces, while it is answering the one before.
    let texts: Vec<_> = (0..60).map(|n| "x".repeat(n + n % 2 * 100_000)).collect();
    let lengths = texts.iter().map(async |text| {
        let row = lease.query_one("select length($1)", &[text]).await.unwrap();
        assert_eq!(row.get::<_, i32>(0) as usize, text.len());
    });
    timeout(PATIENCE, join_all(lengths)).await.unwrap();
}

#[tokio::test]
async fn on_connect_may_not_change_the_shared_session() {
    let database = Database::new().await;
    let (_bouncer, resource) = pooler(&database).await;
    for change in [
        "set work_mem = '77MB'",
        "select 1 /* and then */; SET work_mem = '77MB'",
        "select set_config('work_mem', '77MB', false)",
    ] {
        let db = Db::open(resource.clone().on_connect([change])).await;
        let error = db.get("select 1").await.unwrap_err();
        assert_says(&error, ErrorKind::Settings, "`on_connect` statement 1");
        assert_says(&error, ErrorKind::Settings, "shared with other clients");
    }
    let db = Db::open(resource.on_connect(["select '; set a = 1' -- ; set b = 2"])).await;
    for _ in 0..3 {
        assert_eq!(db.value("show work_mem").await, "4MB".into());
    }
}

#[tokio::test]
async fn a_lock_or_setting_that_would_outlive_its_transaction_is_refused() {
    let database = Database::new().await;
    let (_bouncer, resource) = pooler(&database).await;
    let db = Db::open(resource).await;
    for lasting in [
        "select pg_advisory_lock(-1)",
        "select 'é', pg_catalog.PG_TRY_ADVISORY_LOCK_SHARED /* ( */ (-1)",
        "select \"set_config\"('work_mem', lower('77') || 'MB', false)",
        "select set_config('a.b', set_config('a.c', ')', true), 1 = 2)",
        r"select '\', e'\'', $a$'$a$, set_config('work_mem', '77MB', 'f')",
    ] {
        for error in [db.get(lasting).await.err(), db.put(lasting).await.err()] {
            assert_says(
                &error.expect(lasting),
                ErrorKind::Request,
                "shared with other",
            );
        }
    }
    for passing in [
        "select pg_try_advisory_xact_lock(-1)",
        "select set_config('work_mem', lower('77') || 'MB', TRUE)",
        "select 'pg_advisory_lock(1)', $$pg_advisory_lock(1)$$ as set_config",
        r"select e'a''\' pg_advisory_lock(1)' /* /* */ pg_advisory_lock(1) */",
    ] {
        db.get(passing).await.expect(passing);
    }
    for _ in 0..3 {
        assert_eq!(db.value("show work_mem").await, "4MB".into());
    }
}

#[tokio::test]
async fn a_scope_stays_on_one_server_connection_and_keeps_what_succeeded() {
    use crate::scopes::{IDS, ITEM, insert, items};

    let database = Database::with(ITEM).await;
    let (_bouncer, resource) = pooler(&database).await;
    let db = Db::open(resource).await;
    let mut scope = db.broker.scope().on_failure(tollgate::OnFailure::Keep);
    let mut backends = Vec::new();
    for id in [1, 3] {
        scope.put("db", insert(id)).await.unwrap();
        scope.put("db", items([id + 1])).await.unwrap();
        let backend = scope.get("db", "select pg_backend_pid()").await.unwrap();
        backends.push(backend.records().await.unwrap());
    }
    assert_eq!(backends[0], backends[1]);
    assert_eq!(database.sql(IDS).await, "NULL");
    let error = scope.put("db", insert("many")).await.unwrap_err();
    assert_says(&error, ErrorKind::Request, "argument $1");
    scope.put("db", insert(5)).await.unwrap();
    drop(scope);
    db.put(insert(6)).await.unwrap();
    assert_eq!(database.sql(IDS).await, "1 2 3 4 6");
    let schema = db.broker.schema("db", "item").await.unwrap();
    assert!(schema.get("x-primary-key").is_some());
}

#[tokio::test]
async fn in_session_mode_a_reset_keeps_what_the_pooler_has_set() {
    let database = Database::new().await;
    let bouncer = PgBouncer::in_mode(&database.server, 2, "session");
    let resource = patient(bouncer.url() + "?application_name=mine&pooler=session");
    let db = Db::open(resource).await;
    for change in [
        "set application_name = a",
        "do 'begin set application_name = a; end'",
    ] {
        db.put(change).await.unwrap();
        assert_eq!(db.value("show application_name").await, "mine".into());
    }
}

#[tokio::test]
async fn prismas_url_for_a_pooler_connects() {
    let database = Database::new().await;
    let bouncer = PgBouncer::start(&database.server, 1);
    let url = bouncer.url() + "?schema=public&pgbouncer=true&connection_limit=1";
    let db = Db::open(Resource::new(url)).await;
    assert_eq!(
        db.value("select current_schema()::text").await,
        "public".into()
    );
}
