//! diesel-async against a real PostgreSQL. The server's methods block, so the tests have threads.

use std::cell::RefCell;

use diesel::dsl::sql;
use diesel::sql_types::Text;
use diesel_async::{AsyncConnection, AsyncPgConnection, SimpleAsyncConnection};
use tollgate::bb8::Bb8;
use tollgate::conformance::Kit;
use tollgate::deadpool::Deadpool;
use tollgate::{Adapter, BoxError, Broker, Resource};
use tollgate_drivers_example::with_diesel::{self, Manager, hooks, sort};
use tollgate_test_support::eventually;
use tollgate_test_support::postgres::{PASSWORD, PostgresServer};

const INSERT: &str = "insert into item values (1, 'undone')";

/// Each leaves some state, and `STATE` shows all of it.
const DEEDS: [&str; 4] = [
    "select set_config('lock_timeout', '7', false)",
    "select set_config('timezone', 'Asia/Tokyo', false)",
    "select pg_advisory_lock(7)::text",
    "select leave_objects()",
];
const STATE: &str = "select concat_ws(' ', current_setting('lock_timeout'), \
    current_setting('timezone'), to_regclass('pg_temp.mine'), \
    (select count(*) from pg_locks where locktype = 'advisory' and pid = pg_backend_pid()), \
    (select count(*) from pg_prepared_statements where from_sql))";

const FUNCTIONS: &str = "
    create function leave_objects() returns text language plpgsql as $$ begin
        create temp table mine (); execute 'prepare mine as select 1'; return ''; end $$;
    create function stubborn() returns text language plpgsql as $$ begin loop
        begin perform pg_sleep(600); exception when query_canceled then null; end;
    end loop; end $$";

const SLEEPERS: &str = "select count(*) from pg_stat_activity where wait_event = 'PgSleep'";

fn server() -> PostgresServer {
    // SCRAM is slow in a debug build.
    let builder = PostgresServer::builder().access("host all all 127.0.0.1/32 password");
    let server = builder.start();
    server.sql("create table item (id bigint primary key, name text); grant all on item to public");
    server.sql(FUNCTIONS);
    server
}

async fn assert_conforms<A: Adapter>(
    adapter: A,
    resource: impl Fn(String) -> Resource,
    ask: impl AsyncFn(&mut A::Connection, &str) -> Result<String, BoxError>,
) {
    let server = RefCell::new(server());
    let url = server.borrow().url();
    // The second row is refused, a moment after the first.
    let duplicate =
        "insert into item select 77, pg_sleep(0.02) from generate_series(1, 2) returning name";
    Kit::new(adapter, resource(url.clone()))
        .dirty(
            async |connection| {
                for deed in DEEDS {
                    ask(connection, deed).await?;
                }
                Ok(())
            },
            async |connection| Ok(ask(connection, STATE).await? == "0 UTC 0 0"),
        )
        .through_lease(
            async |connection, n| {
                Ok(ask(connection, &format!("select {n}::text")).await? == n.to_string())
            },
            async |connection| ask(connection, duplicate).await.map(drop),
        )
        .slow(
            async |connection| {
                ask(connection, "select pg_sleep(600)::text")
                    .await
                    .map(drop)
            },
            async || server.borrow().sql(SLEEPERS) != "0",
        )
        .restart(async || server.borrow_mut().restart())
        .connections(async || server.borrow().connections())
        .wrong_password(resource(url.replace(PASSWORD, "wrong-word")), "wrong-word")
        .run()
        .await
        .unwrap();
}

async fn ask_diesel(connection: &mut AsyncPgConnection, query: &str) -> Result<String, BoxError> {
    Ok(diesel_async::RunQueryDsl::get_result(sql::<Text>(query), connection).await?)
}

#[tokio::test(flavor = "multi_thread")]
async fn diesel_conforms_through_bb8() {
    assert_conforms(
        Bb8::<Manager>::default(),
        |url| tollgate::bb8::resource_with_hooks(Manager::new(url), sort, hooks()),
        async |connection, query| ask_diesel(connection, query).await,
    )
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn diesel_conforms_through_deadpool() {
    assert_conforms(
        Deadpool::<Manager>::default(),
        |url| tollgate::deadpool::resource_with_hooks(Manager::new(url), sort, hooks()),
        async |connection, query| ask_diesel(connection, query).await,
    )
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn diesel_callers_share_a_connection_and_never_a_cancelled_transaction() {
    let server = server();
    let pool = with_diesel::open(&server.url()).await.unwrap();
    for id in 2..5 {
        with_diesel::add_item(&pool, id, "bolt").await.unwrap();
    }
    assert_eq!(server.connections(), 1);

    let mut lease = pool.lease().await.unwrap();
    let (inserted, has_inserted) = tokio::sync::oneshot::channel();
    let stuck =
        AsyncConnection::transaction(&mut **lease, async |connection: &mut AsyncPgConnection| {
            connection.batch_execute(INSERT).await?;
            inserted.send(()).unwrap();
            std::future::pending::<diesel::QueryResult<()>>().await
        });
    tokio::select! {
        outcome = stuck => panic!("it ended: {outcome:?}"),
        _ = has_inserted => {}
    }
    drop(lease);
    with_diesel::add_item(&pool, 1, "nut").await.unwrap();
    assert_eq!(
        server.sql("select name from item order by id"),
        "nut\nbolt\nbolt\nbolt"
    );
}

async fn single(url: String) -> (Broker, tollgate::Pool<Bb8<Manager>>) {
    let shop = tollgate::bb8::resource_with_hooks(Manager::new(url), sort, hooks());
    let shop = shop.max(1).on_connect(["set lock_timeout = 9"]);
    let broker = Broker::builder()
        .resource("shop", shop)
        .start()
        .await
        .unwrap();
    let pool = broker.pool("shop").await.unwrap();
    (broker, pool)
}

#[tokio::test(flavor = "multi_thread")]
async fn backends_stay_within_max_though_their_requests_ignore_a_cancel() {
    let server = server();
    let (_, pool) = single(server.url()).await;
    for _ in 0..3 {
        let mut lease = pool.lease().await.unwrap();
        assert_eq!(server.sql(SLEEPERS), "0");
        tokio::select! {
            outcome = ask_diesel(&mut lease, "select stubborn()") => panic!("{outcome:?}"),
            () = eventually("it runs", async || server.sql(SLEEPERS) == "1") => {}
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn on_connect_outlasts_a_holder_and_a_deadline_cuts_one_off() {
    let server = server();
    let (_, pool) = single(server.url()).await;
    for deed in DEEDS {
        let mut lease = pool.lease().await.unwrap();
        assert_eq!(ask_diesel(&mut lease, STATE).await.unwrap(), "9ms UTC 0 0");
        ask_diesel(&mut lease, deed).await.unwrap();
    }
    let mut lease = pool
        .lease()
        .deadline(std::time::Duration::from_secs(2))
        .await
        .unwrap();
    ask_diesel(&mut lease, "select stubborn()")
        .await
        .unwrap_err();
    eventually("it has ended", async || server.sql(SLEEPERS) == "0").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_scope_rolls_back_even_what_diesel_has_committed_in_it() {
    let server = server();
    let (broker, pool) = single(server.url()).await;
    for (id, fails, commits) in [(1, false, false), (2, false, true), (3, true, true)] {
        let mut scope = broker.scope();
        let connection = scope.connection::<Bb8<Manager>>("shop").await.unwrap();
        let insert = format!("insert into item values ({id})");
        let work = async |inner: &mut AsyncPgConnection| inner.batch_execute(&insert).await;
        AsyncConnection::transaction(&mut **connection, work)
            .await
            .unwrap();
        if fails {
            connection.batch_execute("nonsense").await.unwrap_err();
        }
        if commits {
            assert_eq!(scope.commit().await.is_err(), fails);
        }
    }
    with_diesel::add_item(&pool, 4, "nut").await.unwrap();
    assert_eq!(server.sql("select id from item order by id"), "2\n4");
}
