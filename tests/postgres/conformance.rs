//! The conformance kit.

use std::cell::RefCell;
use std::time::Duration;

use tollgate::conformance::Kit;
use tollgate::postgres::{Connection, Postgres};
use tollgate::{Item, Record, Request, Resource};
use tollgate_test_support::postgres::{PASSWORD, PostgresServer, USER};

use crate::fixture::{Db, patient};

// The server's methods block, and a connection's task must go on meanwhile.
#[tokio::test(flavor = "multi_thread")]
async fn the_adapter_conforms() {
    let builder = PostgresServer::builder().access("host all all 127.0.0.1/32 password");
    let server = RefCell::new(builder.start());
    server.borrow().sql(&format!(
        "create table item (id bigint); grant all on item to public; \
         create role witness login password '{PASSWORD}'"
    ));
    let url = server.borrow().url();
    let witness = patient(url.replacen(USER, "witness", 1)).ping_after(Duration::ZERO);
    let witness = Db::open(witness).await;
    let has_row = |n| Request::new("select exists (select from item where id = $1)").arg(n);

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
