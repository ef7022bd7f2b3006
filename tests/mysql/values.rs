//! Every column type, at its extremes.

use tollgate::{Record, Request, Value};
use tollgate_test_support::mysql::is_mariadb;

use crate::fixture::*;

fn decimal(digits: &str) -> Value {
    Value::Decimal(digits.into())
}

fn time(text: &str) -> Value {
    Value::Time(text.into())
}

/// A type, a literal of it, and the value that a get gives.
#[rustfmt::skip]
fn cases() -> Vec<(&'static str, String, Value)> {
    let widest = format!("-{}.{}", "9".repeat(35), "9".repeat(30));
    let point = [&[0, 0, 0, 0, 1, 1, 0, 0, 0][..], &1f64.to_le_bytes(), &2f64.to_le_bytes()].concat();
    let mut cases = vec![
        ("bool", "true", 1.into()),
        ("tinyint", "-128", (-128).into()),
        ("tinyint unsigned", "255", 255.into()),
        ("smallint unsigned", "65535", 65535.into()),
        ("mediumint", "-8388608", (-8_388_608).into()),
        ("mediumint unsigned", "16777215", 16_777_215.into()),
        ("int unsigned", "4294967295", u32::MAX.into()),
        ("int(5) zerofill", "7", 7.into()),
        ("bigint", "-9223372036854775808", i64::MIN.into()),
        ("bigint", "9007199254740993", 9_007_199_254_740_993_i64.into()),
        ("bigint unsigned", "18446744073709551615", u64::MAX.into()),
        ("decimal(29,9)", "12345678901234567890.123456789", decimal("12345678901234567890.123456789")),
        ("decimal(65,30)", &widest, decimal(&widest)),
        ("decimal(6,2) zerofill", "0.5", decimal("0.50")),
        ("float", "0.1", 0.1.into()),
        ("float", "-3.402823466e38", (-3.402_823_5e38).into()),
        ("float", "1.4e-45", 1e-45.into()),
        ("double", "1.7976931348623157e308", f64::MAX.into()),
        ("double", "5e-324", 5e-324.into()),
        ("bit(1)", "1", 1.into()),
        ("bit(12)", "0xabc", 0xabc.into()),
        ("bit(64)", "0xffffffffffffffff", u64::MAX.into()),
        ("year", "2155", 2155.into()),
        ("year", "0", 0.into()),
        ("date", "'0001-01-01'", time("0001-01-01")),
        ("date", "'0000-00-00'", "0000-00-00".into()),
        ("date", "'2024-05-00'", "2024-05-00".into()),
        ("datetime(6)", "'9999-12-31 23:59:59.999999'", time("9999-12-31T23:59:59.999999")),
        ("datetime(3)", "'2024-02-29 00:00:00'", time("2024-02-29T00:00:00")),
        ("datetime", "'0000-00-00'", "0000-00-00 00:00:00".into()),
        // The witness is in the server's zone, +05:00.
        ("timestamp(3) null", "'2038-01-19 08:14:07.25'", time("2038-01-19T03:14:07.25Z")),
        ("timestamp null", "'1970-01-01 05:00:01'", time("1970-01-01T00:00:01Z")),
        ("timestamp null", "0", "0000-00-00 00:00:00".into()),
        ("time", "'838:59:59'", time("838:59:59")),
        ("time(6)", "'-100:00:00.000001'", time("-100:00:00.000001")),
        ("time", "0", time("00:00:00")),
        ("varchar(9)", "'😀é\\0\\\\'''", "😀é\0\\'".into()),
        ("varchar(9) collate utf8mb4_bin", "'aGk='", "aGk=".into()),
        ("char(9) charset latin1", "'größe'", "größe".into()),
        ("text", "''", "".into()),
        ("binary(3)", "'a'", b"a\0\0"[..].into()),
        ("blob", "0xff00fe", vec![0xff_u8, 0, 0xfe].into()),
        ("varbinary(3)", "''", Vec::<u8>::new().into()),
        ("enum('2','1')", "'1'", "1".into()),
        ("enum('','a')", "''", "".into()),
        ("set('a','b')", "'b,a'", "a,b".into()),
        ("set('a')", "''", "".into()),
        ("json", "'[9007199254740993]'", "[9007199254740993]".into()),
        ("point", "point(1, 2)", point.into()),
        ("int", "null", Value::Null),
    ];
    if is_mariadb() {
        let uuid = "123e4567-e89b-12d3-a456-426614174000";
        cases.push(("uuid", "'123e4567e89b12d3a456426614174000'", uuid.into()));
        cases.push(("inet6", "'::1'", "::1".into()));
    }
    cases.into_iter().map(|(ty, literal, value)| (ty, literal.to_owned(), value)).collect()
}

#[tokio::test]
async fn every_type_is_exact_and_goes_back_unchanged_as_a_value_as_json_and_as_a_cell() {
    let cases = cases();
    let columns = (cases.iter().enumerate()).map(|(n, (ty, ..))| format!("c{n} {ty}"));
    let literals = Vec::from_iter(cases.iter().map(|(_, literal, _)| &**literal)).join(", ");
    let columns = Vec::from_iter(columns).join(", ");
    let schema = format!("create table t ({columns}); insert t values ({literals})");
    let database = Database::with(&schema).await;
    let db = database.open().await;

    let record = db.get("select * from t").await.unwrap().remove(0);
    let Ok(Value::Record(printed)) = Value::from_json(&record.to_json().unwrap()) else {
        panic!("a record is a JSON object");
    };
    let cell = |value: &Value| match value.as_str() {
        Some(text) => text.to_owned(),
        None if value.is_null() => String::new(),
        None => serde_json::to_string(value).unwrap(),
    };
    let cells = printed
        .iter()
        .zip(record.values())
        .map(|((name, v), own)| match own {
            Value::Text(text) => (name, text.clone()),
            _ => (name, cell(v)),
        });
    let cells: Record = cells.collect();
    let put = Request::new("t").body(vec![record, printed, cells]);
    assert_eq!(db.put(put).await.unwrap(), 3);

    // Small puts take another way, in which one field carries a check of the table.
    database
        .sql("create table one like t; alter table one add id int")
        .await;
    for (n, (ty, _, value)) in cases.iter().enumerate() {
        let column = format!("c{n}");
        let record = Record::new()
            .with(&*column, value.clone())
            .with("id", n as i64);
        db.put(Request::new("one").body(record)).await.unwrap();
        let find = format!("select {column} from one where id = {n}");
        assert_eq!(db.value(find).await, *value, "{ty}");
    }

    let rows = db.get("select * from t").await.unwrap();
    assert_eq!(rows.len(), 4);
    for (n, row) in rows.iter().enumerate() {
        assert_eq!(row.values().len(), cases.len());
        for ((ty, literal, expected), found) in cases.iter().zip(row.values()) {
            assert_eq!(found, expected, "row {n}: {literal} as {ty}");
        }
    }
}

#[tokio::test]
async fn arguments_find_exactly_their_rows() {
    let database = Database::with(
        "create table t (d decimal(29,9), u bigint unsigned, b blob, s timestamp null);
         insert t values (12345678901234567890.123456789, 18446744073709551615, 0xff00, '2024-01-01 05:00'),
                         (12345678901234567890.123456788, 18446744073709551614, 0xfe00, '2024-01-01 06:00')",
    );
    let database = database.await;
    let db = database.open().await;
    for (column, value) in [
        ("d", decimal("12345678901234567890.123456789")),
        ("d", "12345678901234567890.123456789".into()),
        ("u", u64::MAX.into()),
        ("u", u64::MAX.to_string().into()),
        ("b", vec![0xff_u8, 0].into()),
        ("s", time("2023-12-31T19:00:00-05:00")),
    ] {
        let find = Request::new(format!("select u from t where {column} = ?")).arg(value);
        assert_eq!(db.value(find).await, u64::MAX.into(), "{column}");
    }
}

#[tokio::test]
async fn fields_are_converted_by_their_columns_or_refused_with_the_cause() {
    let schema = "create table t (s timestamp(1) null, d date, n int, b blob, i bit(8), \
        e enum('2','1'), j json)";
    let database = Database::with(schema).await;
    let db = database.open().await;
    let put = |column: &str, value| Request::new("t").body(Record::new().with(column, value));
    let nested = Record::new().with("n", decimal("1.5")).with("t", true);
    #[rustfmt::skip]
    let taken = [
        ("s", "2024-03-01T01:30:00.5+02:00".into(), time("2024-02-29T23:30:00.5Z")),
        ("s", "2023-12-31 23:30:00-01".into(), time("2024-01-01T00:30:00Z")),
        ("s", "2024-01-01T00:00+0530".into(), time("2023-12-31T18:30:00Z")),
        ("s", "2024-04-30T23:00:00-01:00".into(), time("2024-05-01T00:00:00Z")),
        ("d", "31/12/2024".into(), time("2024-12-31")),
        ("d", "".into(), Value::Null),
        ("n", " TRUE".into(), 1.into()),
        ("e", 1.into(), "1".into()),
        ("e", 1.0.into(), "1".into()),
    ];
    for (column, given, stored) in taken {
        db.put(put(column, given)).await.unwrap();
        assert_eq!(db.value(format!("select {column} from t")).await, stored);
        database.sql("delete from t").await;
    }
    db.put(put("j", Value::Record(nested))).await.unwrap();
    let extracted = "select json_extract(j, '$.n'), json_extract(j, '$.t') from t";
    assert_eq!(database.sql(extracted).await, "1.5|true");

    for (column, given, words) in [
        (
            "d",
            "03/04/2024",
            "record 1, column `d`: the date `03/04/2024`",
        ),
        ("d", "2024-02-30", "no such day"),
        ("s", "2024-02-30T23:00:00-05:00", "no such day"),
        ("n", "seven", "expected a number"),
        ("n", "2147483648", "out of the column's range"),
        ("b", "not base64", "must be base64"),
        ("i", "x", "expected a number"),
    ] {
        assert_refused(db.put(put(column, given.into())).await, words);
    }
}

#[tokio::test]
async fn a_timestamp_in_a_zone_of_the_users_is_not_called_utc() {
    let schema = "create table t (s timestamp null); insert t values ('2024-01-01 05:00')";
    let database = Database::with(schema).await;
    let db = Db::open(database.resource().on_connect(["set time_zone = '+01:00'"])).await;
    let local = time("2024-01-01T01:00:00");
    assert_eq!(db.value("select s from t").await, local);
    let record = Record::new().with("s", "2024-01-01T00:00:00Z");
    assert_refused(db.put(Request::new("t").body(record)).await, "time_zone");
}

#[tokio::test]
async fn a_number_that_is_no_label_does_not_pick_one_by_its_position() {
    let database = Database::with("create table t (e enum('1','2','4'), s set('a','b','8'))").await;
    let db = database.open().await;
    let put =
        |column: &str, value: Value| Request::new("t").body(Record::new().with(column, value));
    for column in ["e", "s"] {
        for given in [Value::Int(3), Value::Text("3".into())] {
            assert_refused(db.put(put(column, given)).await, "column's labels");
        }
    }
    let labels = Record::new().with("e", 4).with("s", 8);
    db.put(Request::new("t").body(labels)).await.unwrap();
    assert_eq!(database.sql("select e, s from t").await, "4|8");
}

#[tokio::test]
async fn a_decimal_argument_that_is_cast_keeps_every_digit_in_a_sum() {
    let database = Database::with("").await;
    let db = database.open().await;
    let sum = Request::new("select 12345678901234567890.1 + cast(? as decimal(29,9))");
    let found = db.value(sum.arg(decimal("0.000000001"))).await;
    assert_eq!(found, decimal("12345678901234567890.100000001"));
}
