//! Input and replies that would take more memory than the command is given.

use tollgate::postgres::Postgres;
use tollgate::{Broker, ErrorKind};
use tollgate_test_support::postgres::PostgresServer;

use crate::folder::{Folder, Ran};

const TOO_LARGE: &str = "the record is larger than 64 MiB once it is decoded";

#[must_use]
fn capped(folder: &Folder, args: &[&str]) -> Ran {
    Ran::of(&mut folder.capped(384, args))
}

/// Inserts that many rows, and returns a megabyte for each.
fn returning(rows: u32) -> String {
    format!("insert into item select generate_series(1, {rows}) returning repeat('x', 1000000)")
}

#[test]
fn a_put_streams_its_reply_and_runs_to_its_end_when_nobody_reads_on() {
    let (server, folder) = (PostgresServer::start(), Folder::new());
    let url = &server.url();
    server.sql("create table item (id int)");
    let ran = capped(&folder, &["put", url, &returning(3)]);
    assert_eq!(ran.done().lines().count(), 3);
    assert_eq!(ran.stderr, "3 rows affected\n");

    let mut child = folder
        .capped(192, &["put", url, &returning(200)])
        .spawn()
        .unwrap();
    drop(child.stdout.take());
    Ran::after(child).done();
    assert_eq!(server.sql("select count(*) from item"), "203");

    let late = "insert into item select generate_series(1, 3) \
                returning repeat('x', 1000000), 1 / (id - 3)";
    let ran = capped(&folder, &["put", url, late]);
    ran.failed(1, "division by zero");
    assert!(!ran.stderr.contains("was done"), "{}", ran.stderr);

    let large = "insert into item values (1) returning array_fill(null::int, array[3000000])";
    let ran = capped(&folder, &["put", url, large]);
    ran.failed(1, "the put succeeded, but");
    ran.failed(1, TOO_LARGE);
    assert_eq!(server.sql("select count(*) from item"), "204");
}

#[tokio::test]
async fn a_put_of_a_program_tells_its_outcome_and_keeps_no_more_than_the_limit() {
    let server = PostgresServer::start();
    let builder = Broker::builder().adapter(Postgres::default());
    let (url, broker) = (&server.url(), builder.start().await.unwrap());
    server.sql("create table item (id int)");
    let kept = broker.put(url, returning(60)).await.unwrap();
    assert_eq!(kept.records().await.unwrap().len(), 60);

    let mut scope = broker.scope();
    let alone = broker.put(url, returning(70)).await.unwrap();
    for reply in [alone, scope.put(url, returning(70)).await.unwrap()] {
        assert_eq!(reply.rows_affected(), Some(70));
        let error = reply.records().await.unwrap_err();
        assert!(error.kind() == ErrorKind::Request && !error.is_retry_safe());
        let cause = "the put succeeded, but its reply cannot be read: it is larger than 64 MiB";
        assert!(error.to_string().contains(cause), "{error}");
    }
    scope.commit().await.unwrap();

    let failing = returning(70) + ", 1 / (id - 70)";
    let error = broker.put(url, failing).await.unwrap_err();
    assert!(error.to_string().contains("division by zero"), "{error}");
    assert_eq!(server.sql("select count(*) from item"), "200");
}

#[test]
fn a_value_of_postgresql_that_grows_as_it_is_converted_is_refused() {
    let (server, folder) = (PostgresServer::start(), Folder::new());
    let url = &server.url();
    server.sql(
        "create type t0 as (a text); create table item (numbers int[]);
         do $$ begin for n in 1..30 loop
           execute format('create type t%s as (a t%s)', n, n - 1);
         end loop; end $$",
    );
    // The text fits, and leaves little for a debug build to decode.
    let text = "repeat('x', 66000000)";
    for values in [
        "array_fill(null::int, array[12000000])".to_owned(),
        format!("{text}, array_fill(row(0), array[10000])"),
        format!("{text}, array_fill(1e131071, array[5000])"),
        format!("{text}, repeat('1', 2000000)::varbit"),
    ] {
        capped(&folder, &["get", url, &format!("select {values}")]).failed(1, TOO_LARGE);
    }
    capped(&folder, &["get", url, "select repeat('x', 70000000)"]).failed(1, "64 MiB");
    let fits = "select array_fill(null::int, array[100000]) as a";
    let printed = capped(&folder, &["get", url, fits]).done();
    assert_eq!(printed.matches("null").count(), 100_000);

    // Each level doubles the quotes and backslashes of the literal.
    let nested = format!(r#"{}"\""{}"#, r#"{"a":"#.repeat(31), "}".repeat(31));
    let get = ["get", url, "select $1::t30 is null", "--arg", &nested];
    capped(&folder, &get).failed(1, TOO_LARGE);

    folder.write(
        "a.csv",
        format!("numbers\n\"[{}0]\"\n", "0,".repeat(2_200_000)),
    );
    capped(&folder, &["put", url, "item", "--from", "a.csv"]).failed(1, TOO_LARGE);
}
