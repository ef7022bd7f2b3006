//! The types of other crates, as arguments.

use std::time::{Duration, SystemTime};

use tollgate::{Request, Resource, Value};
use tollgate_test_support::mysql::MySqlServer;
use tollgate_test_support::postgres::PostgresServer;

use super::{open, value};

const ID: &str = "67e55044-10b1-426f-9247-bb680e5fe0c8";
const AMOUNT: &str = "-12345678901234567890.125";
const SECONDS: i64 = 1_772_618_400;

/// Each is a quarter of a second past 10:00 on 2026-03-04, in UTC.
fn instants() -> [Value; 4] {
    let nanos = i128::from(SECONDS) * 1_000_000_000 + 250_000_000;
    let tokyo = chrono::FixedOffset::east_opt(9 * 3600).unwrap();
    [
        (SystemTime::UNIX_EPOCH + Duration::from_nanos(nanos as u64)).into(),
        (chrono::DateTime::from_timestamp_nanos(nanos as i64).with_timezone(&tokyo)).into(),
        (time::OffsetDateTime::from_unix_timestamp_nanos(nanos).unwrap()).into(),
        jiff::Timestamp::from_nanosecond(nanos).unwrap().into(),
    ]
}

/// An argument, a type of PostgreSQL, one of MySQL, and a literal that equals it.
fn scalars() -> Vec<(Value, &'static str, &'static str, &'static str)> {
    let day = chrono::NaiveDate::from_ymd_opt(2026, 3, 4).unwrap();
    let (date, clock) = (
        time::Date::from_ordinal_date(2026, 63),
        time::Time::from_hms(7, 5, 0),
    );
    let (date, clock) = (date.unwrap(), clock.unwrap());
    let amounts: [Value; 2] = [
        AMOUNT.parse::<rust_decimal::Decimal>().unwrap().into(),
        AMOUNT.parse::<bigdecimal::BigDecimal>().unwrap().into(),
    ];
    let days: [Value; 3] = [
        day.into(),
        date.into(),
        jiff::civil::date(2026, 3, 4).into(),
    ];
    let local: [Value; 2] = [
        day.and_hms_opt(7, 5, 0).unwrap().into(),
        date.with_time(clock).into(),
    ];
    let mut all = vec![
        (
            ID.parse::<uuid::Uuid>().unwrap().into(),
            "uuid",
            "char(36)",
            ID,
        ),
        (clock.into(), "time", "time", "07:05:00"),
        (
            serde_json::json!({"a": [1, null]}).into(),
            "jsonb",
            "text",
            r#"{"a":[1,null]}"#,
        ),
        (
            serde_json::json!("quoted").into(),
            "jsonb",
            "text",
            r#""quoted""#,
        ),
    ];
    all.extend(amounts.map(|one| (one, "numeric", "decimal(30, 3)", AMOUNT)));
    all.extend(days.map(|one| (one, "date", "date", "2026-03-04")));
    all.extend(local.map(|one| (one, "timestamp", "datetime", "2026-03-04 07:05:00")));
    all.extend(instants().map(|one| (one, "timestamptz", "datetime(6)", "2026-03-04 10:00:00.25")));
    all
}

#[tokio::test]
async fn postgres_takes_each_as_what_it_is() {
    let server = PostgresServer::start();
    let broker = open(Resource::new(server.url())).await;
    let id = ID.parse::<uuid::Uuid>().unwrap();
    let lists: [(Value, _, _, _); 5] = [
        (vec![1i64, 2].into(), "int8[]", "", "{1,2}"),
        (
            [Some("a,\"b"), None].into(),
            "text[]",
            "",
            r#"{"a,\"b",NULL}"#,
        ),
        (Vec::<i32>::new().into(), "int4[]", "", "{}"),
        (
            [id].into(),
            "uuid[]",
            "",
            "{67e55044-10b1-426f-9247-bb680e5fe0c8}",
        ),
        (vec![1u8, 2].into(), "bytea", "", r"\x0102"),
    ];
    for (argument, kind, _, literal) in scalars().into_iter().chain(lists) {
        let equals = Request::new(format!("select $1 = '{literal}'::{kind}")).arg(argument.clone());
        assert_eq!(
            value(&broker, equals).await.unwrap(),
            true.into(),
            "{argument:?}"
        );
    }
}

#[tokio::test]
async fn mysql_stores_each_as_what_it_is() {
    let server = MySqlServer::start();
    let broker = open(Resource::new(server.url())).await;
    for (nth, (argument, _, kind, literal)) in scalars().into_iter().enumerate() {
        broker
            .put("db", format!("create table t{nth} (v {kind})"))
            .await
            .unwrap();
        let insert = Request::new(format!("insert into t{nth} values (?)")).arg(argument.clone());
        broker.put("db", insert).await.unwrap();
        let equal = format!("select count(*) from t{nth} where v = '{literal}'");
        assert_eq!(
            value(&broker, equal).await.unwrap(),
            1.into(),
            "{argument:?}"
        );
    }
}
