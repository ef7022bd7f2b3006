//! Whether a refusal is put down to the record, the request or the server.

use tollgate::Cause::{EveryRecord, Exhausted, ReadOnly, ThisRecord};
use tollgate::ErrorKind::{Overloaded, Request as Refused};

use crate::fixture::{Database, ITEM, items};

#[tokio::test]
async fn the_cause_follows_the_errors_number() {
    let database = Database::with(&format!(
        "{ITEM} create table state (number int);
         create trigger fail before insert on item for each row begin
             declare wanted int default (select number from state);
             signal sqlstate 'HY000' set mysql_errno = wanted, message_text = 'as asked';
         end"
    ))
    .await;
    let db = database.open().await;
    for (numbers, kind, cause) in [
        ("1015 1016 1024 1689", Overloaded, None),
        ("1021 1114 1878 3675", Overloaded, Some(Exhausted)),
        ("1036 1874", Refused, Some(ReadOnly)),
        (
            "1038 1194 1356 1442 1449 1467 1712",
            Refused,
            Some(EveryRecord),
        ),
        ("1364 1366 1526 1644 3819", Refused, Some(ThisRecord)),
    ] {
        for number in numbers.split(' ') {
            let set = format!("delete from state; insert into state values ({number})");
            database.sql(&set).await;
            let error = db.put(items([1, 2])).await.unwrap_err();
            assert_eq!(
                (error.code(), error.kind(), error.cause()),
                (Some(number), kind, cause)
            );
        }
    }
}

#[tokio::test]
async fn what_the_server_says_of_a_value_is_the_records_fault() {
    let database = Database::with(
        "create table item (
             id int check (id <> 7), size enum('s') default 's', doc json, code char(1) charset ascii
         ) partition by range (id) (partition low values less than (10));
         create table strict (needed int not null, other int)",
    )
    .await;
    let db = database.open().await;
    for values in [
        "item (id) values (7)",
        "item (id) values (10)",
        "item (id) values ('x')",
        "item (id) values (1e20)",
        "item (size) values ('xl')",
        "item (doc) values ('{')",
        "item (code) values ('é')",
        "item (code) values ('ab')",
        "strict (other) values (1)",
        "strict (needed) values (null)",
    ] {
        let error = db.put(format!("insert into {values}")).await.unwrap_err();
        assert_eq!(error.cause(), Some(ThisRecord), "{error}");
    }
}
