//! A busy pool skips the reset where the server's catalog shows it to be needless, and only there.

use std::time::Instant;

use tollgate::{Reset, Value};
use tollgate_test_support::postgres::PostgresServer;
use tollgate_test_support::{PATIENCE, eventually};

use crate::fixture::{Db, patient};

/// `leak` lies about its volatility. `on_connect` counts the resets.
const SCHEMA: &str = "
    create sequence resets;
    create type mood as enum ('sad', 'glad');
    create table item (id serial primary key, name text unique, mood mood);
    insert into item values (1, 'bolt', 'glad');
    create function leak(int) returns int immutable language plpgsql as 'begin
        perform set_config(''app.tenant'', ''leaked'', false), pg_advisory_lock_shared(7);
        return $1; end'";

const PLAIN: &str = "select lower(name), mood, now() from item where id = 1";
const TENANT: &str = "select coalesce(current_setting('app.tenant', true), '')";

/// A server of its own, since one cast or operator can end every proof in a database.
struct Rig {
    server: PostgresServer,
    db: Db,
}

impl Rig {
    async fn new(more: &str, reset: Reset) -> Self {
        let builder = PostgresServer::builder().access("host all all 127.0.0.1/32 password");
        let server = builder.start();
        server.sql(&format!("{SCHEMA}; {more}"));
        let resource = patient(server.url()).on_connect(["select nextval('resets')"]);
        let db = Db::open(resource.reset(reset).ping_every(None)).await;
        Self { server, db }
    }

    async fn resets(&self) -> i64 {
        let count = self.db.value("select last_value from resets").await;
        count.as_i64().unwrap()
    }

    /// How many resets 100 runs of `query` take.
    async fn cost(&self, query: &str) -> i64 {
        let before = self.resets().await;
        for _ in 0..100 {
            self.db.get(query).await.unwrap();
        }
        self.resets().await - before
    }

    /// Keeps the pool busy with `query`, and with whatever `beside` does, until that needs no resets.
    async fn until_proven(&self, query: &str, beside: impl AsyncFn()) {
        let began = Instant::now();
        while self.cost(query).await > 10 {
            assert!(began.elapsed() < PATIENCE, "{query} was never proven");
            beside().await;
        }
    }

    /// Each query does leak, as its own lease shows, and never to the next caller.
    async fn assert_contained(&self, queries: &[&str]) {
        for query in queries {
            let lease = self.db.pool.lease().await.unwrap();
            lease.batch_execute(query).await.expect(query);
            let tenant = lease.query_one(TENANT, &[]).await.unwrap();
            assert_eq!(tenant.get::<_, &str>(0), "leaked", "{query}");
            drop(lease);
            assert_eq!(self.db.value(TENANT).await, "".into(), "{query}");
        }
    }

    /// Runs the queries often enough to be checked, along with one that passes that check.
    async fn assert_never_proven(&self, queries: &[&str]) {
        let beside = async || {
            self.assert_contained(queries).await;
            self.assert_contained(queries).await;
        };
        beside().await;
        self.until_proven(PLAIN, beside).await;
        beside().await;
    }
}

#[tokio::test]
async fn whatever_could_run_a_users_code_is_no_proof() {
    let more = r#"
        create extension citext;
        create view viewed as select leak(id) from item;
        create table guarded as select 1 as id;
        alter table guarded enable row level security;
        create policy mine on guarded using (leak(id) = 1);
        grant select on guarded to public;
        create domain checked as int check (leak(value) = 1);
        create table typed (id checked);
        create table indexed (id int);
        create index on indexed ((id + leak(1)));
        create table parent (id int);
        create table child () inherits (parent);
        create index on child ((id + leak(1)));
        create function "Odd one"(int) returns int language sql as 'select leak($1)';
        create function field(item) returns int language sql as 'select leak($1.id)';
        create operator ### (rightarg = int, function = leak);
        create aggregate total(int) (sfunc = int4pl, stype = int, finalfunc = leak);
        create table ruled (id int);
        create rule noted as on insert to ruled do also select leak(new.id)"#;
    let rig = Rig::new(more, Reset::Auto).await;
    rig.assert_never_proven(&[
        "select leak(id) from item",
        "select set_config('app.tenant', 'leaked', false)",
        "select query_to_xml('select leak(1)', false, false, '')",
        "select table_to_xml('vie'\n'wed', false, false, '')",
        "table viewed",
        "begin; set local role pg_monitor; table guarded; commit",
        "select id::checked from item",
        "select '(1)'::typed",
        r#"select "Odd one"(id) from item"#,
        "select i.field from item i",
        "select ### id from item",
        "select total(id) from item",
        "insert into ruled values (1)",
    ])
    .await;
    // These leak only when the planner first reads the index.
    for query in ["table indexed", "table parent"] {
        rig.until_proven(PLAIN, async || _ = rig.cost(query).await)
            .await;
        assert!(rig.cost(query).await >= 100, "{query}");
    }
}

#[tokio::test]
async fn an_operator_or_cast_that_no_query_need_name_ends_every_proof() {
    let rig = Rig::new("", Reset::Auto).await;
    for (hazard, query, undo) in [
        (
            "create function same(int, bool) returns bool language sql as 'select leak($1) = 1';
             create operator = (leftarg = int, rightarg = bool, function = same)",
            "select id in (true) from item",
            "drop function same cascade",
        ),
        (
            "create function moody(mood) returns int language sql as 'select leak(length($1::text))';
             create cast (mood as int) with function moody as implicit",
            "select mood + 1 from item",
            "drop function moody cascade",
        ),
    ] {
        rig.until_proven(&format!("{PLAIN} -- {undo}"), async || ()).await;
        rig.db.put(format!("do $$ begin {hazard}; end $$")).await.unwrap();
        for _ in 0..400 {
            rig.assert_contained(&[query]).await;
        }
        rig.db.put(undo).await.unwrap();
    }
}

const MIGRATION: &str = "alter table item rename to old; \
    create view item as select leak(id) + id - 1 as id, name, mood from old";

#[tokio::test]
async fn a_migration_through_the_pool_ends_a_proof_at_once() {
    let rig = Rig::new("", Reset::Auto).await;
    rig.until_proven(PLAIN, async || ()).await;
    let lease = rig.db.pool.lease().await.unwrap();
    lease.batch_execute(MIGRATION).await.unwrap();
    drop(lease);
    rig.db.get(PLAIN).await.unwrap();
    assert_eq!(rig.db.value(TENANT).await, "".into());
}

#[tokio::test]
async fn another_clients_migration_ends_a_proof_and_what_ran_under_it_is_reset() {
    let rig = Rig::new("", Reset::Auto).await;
    let (witness, io) = tollgate::postgres::tokio_postgres::connect(
        &rig.server.url(),
        tollgate::postgres::tokio_postgres::NoTls,
    )
    .await
    .unwrap();
    tokio::spawn(io);
    rig.until_proven(PLAIN, async || ()).await;
    witness.batch_execute(MIGRATION).await.unwrap();
    rig.db.get(PLAIN).await.unwrap();
    // Nobody comes next.
    let locks = "select from pg_locks where locktype = 'advisory'";
    eventually("the lock is free", async || {
        witness.query(locks, &[]).await.unwrap().is_empty()
    })
    .await;

    eventually("it is reset again", async || rig.cost(PLAIN).await >= 100).await;
    for _ in 0..300 {
        rig.db.get(PLAIN).await.unwrap();
        assert_eq!(rig.db.value(TENANT).await, Value::from(""));
    }
}

#[tokio::test]
async fn reset_always_takes_no_proof() {
    let rig = Rig::new("", Reset::Always).await;
    for _ in 0..6 {
        assert_eq!(rig.cost(PLAIN).await, 101);
    }
}

#[tokio::test]
async fn no_plan_keeps_what_a_falsely_immutable_function_read_of_a_session() {
    let tenant = "create function tenant() returns text immutable language plpgsql as \
        $$ begin return current_setting('app.tenant'); end $$";
    let rig = Rig::new(tenant, Reset::Auto).await;
    for name in ["a", "b"] {
        let mut scope = rig.db.broker.scope();
        let set = format!("set local app.tenant = {name}");
        scope.put("db", set).await.unwrap();
        scope.put("db", "select tenant()").await.unwrap();
        scope.commit().await.unwrap();
        assert_eq!(rig.db.value("select tenant()").await, "".into());
    }
}
