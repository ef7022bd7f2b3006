//! Values stay exact on the way out and back in.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use tollgate::{ErrorKind, Record, Request, Value};

use crate::fixture::{Database, Db, assert_says};

fn decimal(digits: &str) -> Value {
    Value::Decimal(digits.into())
}

fn time(text: &str) -> Value {
    Value::Time(text.into())
}

fn list<T: Into<Value>>(values: impl IntoIterator<Item = T>) -> Value {
    Value::List(values.into_iter().map(Into::into).collect())
}

/// A value as the command line prints it.
fn json(value: &Value) -> serde_json::Value {
    match value {
        Value::Null => serde_json::Value::Null,
        Value::Bool(truth) => (*truth).into(),
        Value::Int(number) => (*number).into(),
        Value::Float(number) if number.is_finite() => (*number).into(),
        Value::Float(number) => number.to_string().replace("inf", "Infinity").into(),
        Value::Bytes(bytes) => BASE64_STANDARD.encode(bytes).into(),
        Value::List(values) => values.iter().map(json).collect(),
        Value::Record(record) => record.iter().map(|(name, one)| (name, json(one))).collect(),
        text => text.as_str().unwrap().into(),
    }
}

/// A value as a cell of a CSV file has it.
fn cell(value: &Value) -> Value {
    match json(value) {
        serde_json::Value::String(text) => text.into(),
        other => other.to_string().into(),
    }
}

/// Reads `expression`, and checks that the server takes the value back unchanged: as it is and as
/// printed, in a record, in enough of them for a `COPY` and as an argument.
async fn round_trip(database: &Database, db: &Db, ty: &str, expression: &str) -> Value {
    let expression = format!("({expression})::{ty}");
    let value = db.value(format!("select {expression}")).await;
    let table = format!("drop table if exists sample; create table sample (v {ty})");
    database.sql(&table).await;
    for given in [value.clone(), cell(&value)] {
        let record = Record::new().with("v", given.clone());
        let as_record = Request::new("sample").body(record.clone());
        let as_many = Request::new("sample").body(vec![record; 100]);
        let as_argument = Request::new(format!("insert into sample values ($1::{ty})")).arg(given);
        for request in [as_record, as_many, as_argument] {
            let put = db.put(request).await;
            put.unwrap_or_else(|error| panic!("{expression} as {value:?}: {error}"));
        }
    }
    let original = database.sql(&format!("select {expression}")).await;
    let stored = database.sql("table sample").await;
    assert_eq!(stored, [&*original; 204].join("\n"), "{ty} as {value:?}");
    value
}

/// Each literal must read as its value, and so must an array of each type's literals.
async fn check(database: &Database, cases: &[(&str, Vec<(&str, Value)>)]) {
    let db = database.open().await;
    for (ty, samples) in cases {
        let quoted = |literal: &str| format!("$literal${literal}$literal$::{ty}");
        for (literal, expected) in samples {
            let value = round_trip(database, &db, ty, &quoted(literal)).await;
            // Debug tells the two zeros apart, and has NaN equal to itself.
            assert_eq!(
                format!("{value:?}"),
                format!("{expected:?}"),
                "{ty} {literal}"
            );
        }
        if !ty.ends_with("[]") {
            let all: Vec<_> = samples.iter().map(|(literal, _)| quoted(literal)).collect();
            let array = format!("array[{}, null]", all.join(", "));
            let value = round_trip(database, &db, &format!("{ty}[]"), &array).await;
            let expected = samples.iter().map(|(_, value)| value.clone());
            let expected = list(expected.chain([Value::Null]));
            assert_eq!(format!("{value:?}"), format!("{expected:?}"), "{ty}[]");
        }
    }
}

/// Literals that read as themselves.
fn same<'a>(wrap: fn(String) -> Value, literals: &[&'a str]) -> Vec<(&'a str, Value)> {
    literals
        .iter()
        .map(|&literal| (literal, wrap(literal.into())))
        .collect()
}

#[tokio::test]
async fn numbers_keep_every_digit() {
    let int = |text: String| Value::Int(text.parse().unwrap());
    let float = |text: String| Value::Float(text.parse().unwrap());
    let widest = format!("-{}.{}", "9".repeat(131_072), "1".repeat(16_383));
    #[rustfmt::skip]
    let cases = [
        ("bool", vec![("t", true.into()), ("f", false.into())]),
        ("int2", same(int, &["-32768", "32767"])),
        ("int4", same(int, &["-2147483648", "2147483647"])),
        ("int8", same(int, &["-9223372036854775808", "9223372036854775807", "9007199254740993"])),
        ("oid", same(int, &["0", "4294967295"])),
        ("xid", same(int, &["4294967295"])),
        ("cid", same(int, &["7"])),
        ("xid8", same(Value::Decimal, &["18446744073709551615"])),
        ("regclass", vec![("pg_class", 1259.into())]),
        ("regtype", vec![("text", 25.into())]),
        ("float4", same(float, &["0.1", "3.4028235e38", "1e-45", "-0", "NaN", "-Infinity"])),
        ("float8", same(float, &["0.1", "1.7976931348623157e308", "5e-324", "-0", "NaN", "Infinity"])),
        ("numeric", same(Value::Decimal, &[
            "12345678901234567890.123456789", "0", "0.000", "-0.000000001", "100000000", "1.10",
            "NaN", "Infinity", "-Infinity", &widest,
        ])),
        ("money", same(Value::Decimal, &["-92233720368547758.08", "92233720368547758.07", "-0.05"])),
    ];
    check(&Database::new().await, &cases).await;
}

#[tokio::test]
async fn times_are_rfc_3339_wherever_it_reaches() {
    #[rustfmt::skip]
    let cases = [
        ("date", same(Value::Time, &[
            "2024-02-29", "0001-01-01", "0001-12-31 BC", "4714-11-24 BC", "5874897-12-31",
            "infinity", "-infinity",
        ])),
        ("time", same(Value::Time, &["00:00:00", "23:59:59.999999", "24:00:00", "12:00:00.5"])),
        ("timetz", same(Value::Time, &["12:00:00+00:00", "01:02:03.4-15:59", "24:00:00+05:30:15"])),
        ("timestamp", same(Value::Time, &[
            "1999-12-31T23:59:59.999999", "4714-11-24T00:00:00 BC", "294276-12-31T23:59:59.999999",
            "infinity", "-infinity",
        ])),
        ("timestamptz", same(Value::Time, &[
            "0044-03-15T12:00:00Z BC", "294276-12-31T23:59:59.999999Z", "infinity",
        ])),
        ("timestamptz", vec![("2024-01-01 00:30+02", time("2023-12-31T22:30:00Z"))]),
        ("interval", same(Value::Text, &[
            "PT0S", "P1Y2M3DT4H5M6.789S", "P-1M1DT-0.000001S", "PT25H",
            "P178956970Y7M2147483647DT2562047788H54.775806S",
            "P-178956970Y-8M-2147483648DT-2562047788H-54.775807S",
        ])),
    ];
    check(&Database::new().await, &cases).await;
}

#[tokio::test]
async fn every_other_built_in_type_has_its_literal() {
    let text = |literals| same(Value::Text, literals);
    #[rustfmt::skip]
    let cases = [
        ("text", text(&["", "NULL", " a\"b\\c,{d}'\n é😀 ", "[1]"])),
        ("varchar(3)", text(&["abc"])),
        ("char(3)", vec![("a", "a  ".into())]),
        ("name", text(&["pg_class"])),
        ("\"char\"", text(&["", "r", "\\377"])),
        ("bytea", vec![("\\x00ff5c", vec![0_u8, 255, 92].into()), ("", Value::Bytes(vec![]))]),
        ("json", text(&["{\"b\": 1.10,  \"a\": 9007199254740993}", "null", "\"x\"", "[1]"])),
        ("jsonb", text(&["{\"a\": [12345678901234567890.123456789]}", "null"])),
        ("jsonpath", text(&["$.\"a\"[*]?(@ > 1)"])),
        ("xml", text(&["<a b=\"c\">d</a>"])),
        ("uuid", text(&["00112233-4455-6677-8899-aabbccddeeff"])),
        ("inet", text(&["192.0.2.1", "192.0.2.1/24", "2001:db8::1", "::ffff:192.0.2.1/100"])),
        ("cidr", text(&["192.0.2.1/32", "2001:db8::/32"])),
        ("macaddr", text(&["00:00:5e:00:53:ff"])),
        ("macaddr8", text(&["00:00:5e:ef:10:00:00:ff"])),
        ("bit(9)", text(&["010000001"])),
        ("varbit", text(&["", "10101010"])),
        ("tid", text(&["(4294967295,65535)"])),
        ("pg_lsn", text(&["FFFFFFFF/A"])),
        ("pg_snapshot", text(&["10:20:10,14,15", "3:3:"])),
        ("txid_snapshot", text(&["10:20:14"])),
        ("point", text(&["(0.1,-1e300)", "(NaN,Infinity)"])),
        ("line", text(&["{1,-1,0.5}"])),
        ("lseg", text(&["[(0,0),(1,2)]"])),
        ("box", text(&["(2,2),(0,0)", "(1,1),(0,0)"])),
        ("path", text(&["[(0,0),(1,1)]", "((0,0),(1,1),(2,0))"])),
        ("polygon", text(&["((0,0),(1,1),(2,0))"])),
        ("circle", text(&["<(1,2),3>"])),
        ("tsvector", text(&["", "'a':1A,2B,3C,16383 'it''s' 'x\\\\y'"])),
        ("tsquery", text(&["", "'a':*AB & !( 'b' | 'c':D ) <2> 'd'", "'a' <-> ( 'b' <-> !!'c' )"])),
        ("int4range", text(&["[1,5)", "empty", "(,)", "[3,)"])),
        ("int8range", text(&["(,9223372036854775807)"])),
        ("numrange", text(&["(1.10,Infinity]"])),
        ("daterange", text(&["[\"0044-03-15 BC\",infinity)"])),
        ("tsrange", text(&["[2024-01-01T00:00:00,)"])),
        ("tstzrange", text(&["(2024-01-01T00:00:00.5Z,2025-01-01T00:00:00Z]"])),
        ("int4multirange", text(&["{}", "{[1,3),[7,)}"])),
        ("datemultirange", text(&["{[2024-01-01,2024-02-01)}"])),
    ];
    check(&Database::new().await, &cases).await;
}

#[tokio::test]
async fn arrays_and_types_of_ones_own_keep_their_structure() {
    let database = Database::with(
        "create type mood as enum ('sad', 'o k'); create domain price as numeric check (value > 0); \
         create type pair as (\"Name\" text, cost price, tags mood[], blob bytea); \
         create type span as range (subtype = text)",
    )
    .await;
    let pair = |name: Value, cost, tags, blob| {
        let record = Record::new().with("Name", name).with("cost", cost);
        Value::from(record.with("tags", tags).with("blob", blob))
    };
    #[rustfmt::skip]
    let cases = [
        ("int4[]", vec![
            ("{}", list::<i32>([])),
            ("{{1,2},{3,NULL}}", list([list([1, 2]), list([Some(3), None])])),
            ("[0:1][-1:-1]={{5},{6}}", "[0:1][-1:-1]={{5},{6}}".into()),
        ]),
        ("mood", same(Value::Text, &["o k"])),
        ("price", same(Value::Decimal, &["1.50"])),
        ("span", same(Value::Text, &["[\"\",\"a,\\\"b\"]"])),
        ("int2vector", vec![("1 2", list([1, 2])), ("", list::<i32>([]))]),
        ("oidvector", vec![("23 25", list([23, 25]))]),
        ("pair", vec![
            (
                r#"("a ""b"",\\",2.0,"{sad,NULL}","\\x01")"#,
                pair("a \"b\",\\".into(), decimal("2.0"), list([Some("sad"), None]), vec![1_u8].into()),
            ),
            ("(\"\",,,)", pair("".into(), Value::Null, Value::Null, Value::Null)),
        ]),
    ];
    check(&database, &cases).await;

    let db = database.open().await;
    let anonymous = Record::new().with("f1", 1).with("f2", "a");
    assert_eq!(
        db.value("select array[row(1, 'a')]").await,
        list([anonymous])
    );
    assert_eq!(db.value("select pg_sleep(0)").await, Value::Null);
}

#[tokio::test]
async fn random_values_read_as_the_server_prints_them() {
    let database = Database::new().await;
    let samples = "select setseed(0.7); create table sample as select \
         date '2000-01-01' + ((random() - 0.3) * 10 ^ (random() * 6.9))::int as day, \
         timestamp '2000-01-01' + (random() - 0.3) * 10 ^ (random() * 11.8) * interval '1s' as moment, \
         round((random() - 0.5)::numeric * 10 ^ (random() * 60 - 30)::numeric, (random() * 40)::int) as number, \
         (random() - 0.5) * interval '999 mons' + (random() - 0.5) * interval '1000 days' as span \
         from generate_series(1, 3000)";
    database.sql(samples).await;
    let db = Db::open(
        database
            .resource()
            .on_connect(["set intervalstyle = iso_8601"]),
    )
    .await;
    let both = "select day, to_json(day) #>> '{}', moment, to_json(moment) #>> '{}', \
                number, number::text, span, span::text from sample";
    let rows = db.get(both).await.unwrap();
    assert_eq!(rows.len(), 3000);
    for pair in rows.iter().flat_map(|row| row.values().chunks(2)) {
        assert_eq!(pair[0].as_str().unwrap(), pair[1].as_str().unwrap());
    }
}

#[tokio::test]
async fn no_setting_of_the_session_changes_a_value() {
    let database = Database::new().await;
    let odd = "set timezone = 'Asia/Kathmandu'; set datestyle = 'German, DMY'; \
               set intervalstyle = sql_standard; set extra_float_digits = -10; set bytea_output = escape";
    let db = Db::open(database.resource().on_connect([odd])).await;
    for (ty, value) in [
        ("timestamptz", time("2024-03-04T05:06:07Z")),
        ("date", time("2024-03-04")),
        ("interval", "P-1M2DT-3H".into()),
        ("float8", (0.1 + 0.2).into()),
        ("bytea", vec![0_u8, 200].into()),
    ] {
        let echo = Request::new(format!("select $1::{ty}")).arg(value.clone());
        assert_eq!(db.value(echo).await, value);
    }
}

#[tokio::test]
async fn lists_and_records_become_json_with_every_digit() {
    let database = Database::new().await;
    let db = database.open().await;
    let numbers = [
        decimal("12345678901234567890.10"),
        decimal("NaN"),
        9_007_199_254_740_993_i64.into(),
    ];
    let record = Record::new()
        .with("a\"", list(numbers))
        .with("b", Value::Null);
    let stored = db.value(Request::new("select $1::jsonb").arg(record)).await;
    let expected = r#"{"b": null, "a\"": [12345678901234567890.10, "NaN", 9007199254740993]}"#;
    assert_eq!(stored, expected.into());

    let deep = (0..100).fold(Value::Null, |inner, _| list([inner]));
    let brackets = "[".repeat(20_000) + &"]".repeat(20_000);
    for (ty, value) in [
        ("jsonb", deep.clone()),
        ("int[]", deep),
        ("int[]", brackets.into()),
    ] {
        let error = db
            .get(Request::new(format!("select $1::{ty}")).arg(value))
            .await;
        assert_says(
            &error.unwrap_err(),
            ErrorKind::Request,
            "nested more than 64 deep",
        );
    }
}

#[tokio::test]
async fn a_date_that_does_not_begin_with_its_year_is_read_only_if_it_is_clear() {
    let database = Database::new().await;
    let db = database.open().await;
    let read = |text| Request::new("select $1::timestamp").arg(text);
    for text in [
        "31.12.2024 10:00",
        "12/31/2024 10:00",
        "2024/12/31 10:00",
        "31 Dec 2024 10:00",
    ] {
        assert_eq!(db.value(read(text)).await, time("2024-12-31T10:00:00"));
    }
    for text in ["03/04/2024", "31-12-24"] {
        let error = db.get(read(text)).await.unwrap_err();
        assert_says(&error, ErrorKind::Request, "more than one way");
    }
}

#[tokio::test]
async fn a_column_that_cannot_be_decoded_comes_as_text_or_is_named_before_anything_runs() {
    let database = Database::with("create table item (id int)").await;
    let db = database.open().await;
    let insert = "insert into item values (1) returning acldefault('r', 10) as rights";
    let error = db
        .put(format!("with new as ({insert}) table new"))
        .await
        .unwrap_err();
    assert_says(
        &error,
        ErrorKind::Request,
        "column `rights`: the type `aclitem`",
    );
    assert_eq!(database.sql("table item").await, "");
    assert!(matches!(db.value(insert).await, Value::List(rights) if rights.len() == 1));

    // Only the value itself shows what an anonymous record holds.
    let error = db
        .get("select row(null::item) as nested")
        .await
        .unwrap_err();
    assert_says(&error, ErrorKind::Request, "column `nested`");
}
