//! Whether a refusal is put down to the record, the request or the server.

use tollgate::Cause::{EveryRecord, Exhausted, ThisRecord};
use tollgate::ErrorKind::{Overloaded, Request as Refused};
use tollgate::{Record, Request};

use crate::fixture::Database;

#[tokio::test]
async fn the_cause_follows_the_sqlstate_however_the_records_are_sent() {
    let database = Database::with(
        "create table item (id int); create table state (code text);
         create function fail() returns trigger language plpgsql as
             $$ begin raise using errcode = (table state); end $$;
         create trigger fail before insert on item for each row execute function fail()",
    )
    .await;
    let db = database.open().await;
    for (codes, kind, cause) in [
        ("53100 53200 53300", Overloaded, Some(Exhausted)),
        ("08004 55006 58030 HV00N", Overloaded, None),
        (
            "53400 55000 0A000 2200H 42P01 42703 58P01 XX001",
            Refused,
            Some(EveryRecord),
        ),
        (
            "22003 23505 44000 54000 P0001 U0001",
            Refused,
            Some(ThisRecord),
        ),
    ] {
        for code in codes.split(' ') {
            let set = format!("delete from state; insert into state values ('{code}')");
            database.sql(&set).await;
            for count in [1, 300] {
                let records = vec![Record::new().with("id", 1); count];
                let error = db
                    .put(Request::new("item").body(records))
                    .await
                    .unwrap_err();
                assert_eq!(
                    (error.code(), error.kind(), error.cause()),
                    (Some(code), kind, cause)
                );
            }
        }
    }
}

#[tokio::test]
async fn a_limit_of_the_settings_is_the_requests_fault_and_a_values_syntax_is_the_records() {
    let database = Database::with("create table search (query tsquery)").await;
    let limits = ["set temp_file_limit = 0", "set work_mem = 64"];
    let db = crate::fixture::Db::open(database.resource().on_connect(limits)).await;
    let error = db
        .get("select count(*) from generate_series(1, 100000)")
        .await
        .unwrap_err();
    assert_eq!(
        (error.code(), error.kind(), error.cause()),
        (Some("53400"), Refused, Some(EveryRecord))
    );

    for count in [1, 300] {
        let records = vec![Record::new().with("query", "a & & b"); count];
        let error = db
            .put(Request::new("search").body(records))
            .await
            .unwrap_err();
        assert_eq!(
            (error.code(), error.cause()),
            (Some("42601"), Some(ThisRecord))
        );
    }
}
