//! The conformance kit.

use std::cell::RefCell;
use std::time::Duration;

use tollgate::conformance::Kit;
use tollgate::postgres::{Connection, Postgres};
use tollgate::{Item, Record, Request, Resource};
use tollgate_test_support::postgres::{PASSWORD, PostgresServer, USER};

use crate::fixture::{Db, patient};

const SLOW: &str = "select pg_sleep(600)";

// The server's methods block, and a connection's task must go on meanwhile.
#[tokio::test(flavor = "multi_thread")]
async fn the_adapter_conforms() {
    let builder = PostgresServer::builder().access("host all all 127.0.0.1/32 password");
    let server = RefCell::new(builder.start());
    server.borrow().sql(&format!(
        "create table item (id bigint); grant all on item to public; \
         create role witness login password '{PASSWORD}' in role pg_monitor"
    ));
    let url = server.borrow().url();
    let witness = patient(url.replacen(USER, "witness", 1)).ping_after(Duration::ZERO);
    let witness = Db::open(witness).await;
    let has_row = |n| Request::new("select exists (select from item where id = $1)").arg(n);
    let is_running = async || {
        let sleeping = "select exists (select from pg_stat_activity where wait_event = 'PgSleep')";
        witness.value(sleeping).await == true.into()
    };

    Kit::new(Postgres::default(), Resource::new(&url))
        .get(
            async |n| Request::new("select $1::bigint as n").arg(n),
            |n, reply| reply == [Item::from(Record::new().with("n", n))],
        )
        .put(
            async |n| Request::new("item").body(Record::new().with("id", n)),
            async |n: i64| witness.value(has_row(n)).await == true.into(),
        )
        .dirty(
            async |client: &mut Connection| {
                Ok(client.batch_execute("set lock_timeout = 7").await?)
            },
            async |client: &mut Connection| {
                let row = client.query_one("show lock_timeout", &[]).await?;
                Ok(row.get::<_, &str>(0) == "0")
            },
        )
        .through_lease(
            async |client: &mut Connection, n| {
                Ok(client
                    .query_one("select $1::bigint", &[&n])
                    .await?
                    .get::<_, i64>(0)
                    == n)
            },
            async |client: &mut Connection| {
                Ok(client
                    .batch_execute("select pg_sleep(0.02); select 1 / 0")
                    .await?)
            },
        )
        .slow(
            async |client: &mut Connection| Ok(client.batch_execute(SLOW).await?),
            is_running,
        )
        .slow_get(async || Request::new(SLOW), is_running)
        .restart(async || server.borrow_mut().restart())
        .connections(async || server.borrow().connections())
        .wrong_password(
            Resource::new(url.replace(PASSWORD, "wrong-word")),
            "wrong-word",
        )
        .run()
        .await
        .unwrap();
}
