//! Values on their way into a column and out again.

use tollgate::{Record, Request, Result, Value};

use crate::fixture::{Db, assert_refused};

const LONG: &str = "12345678901234567890.123456789";

fn decimal(digits: &str) -> Value {
    Value::Decimal(digits.into())
}

fn time(text: &str) -> Value {
    Value::Time(text.into())
}

/// Puts values into a new column of this type, and gets them.
async fn through(db: &Db, declared: &str, values: &[Value]) -> Result<Vec<Value>> {
    db.put("drop table if exists t").await;
    db.put(format!("create table t (v {declared})")).await;
    let records = values.iter().map(|v| Record::new().with("v", v.clone()));
    db.try_put(Request::new("t").body(records.collect::<Vec<_>>()))
        .await?;
    let rows = db.get("select v from t order by rowid").await;
    Ok(rows.into_iter().flat_map(Record::into_values).collect())
}

/// By their `Debug` text, which tells the zeros apart and finds NaN equal to itself.
#[track_caller]
fn assert_same(found: &[Value], expected: &[Value], case: &str) {
    assert_eq!(found.len(), expected.len(), "{case}");
    for (found, expected) in found.iter().zip(expected) {
        assert_eq!(format!("{found:?}"), format!("{expected:?}"), "{case}");
    }
}

/// A value as a cell of a CSV file: its JSON without the quotes.
fn printed(value: &Value) -> Value {
    let json = serde_json::to_string(value).unwrap();
    match serde_json::from_str::<Option<String>>(&json) {
        Ok(text) => text.into(),
        Err(_) => json.into(),
    }
}

fn extremes() -> Vec<(&'static str, Vec<Value>)> {
    let mut random = fastrand::Rng::with_seed(11);
    let floats = [
        0.1,
        5e-324,
        f64::MAX,
        f64::MIN,
        f64::MIN_POSITIVE,
        1e23,
        2_f64.powi(63),
    ]
    .into_iter()
    .chain([f64::INFINITY, f64::NEG_INFINITY, f64::NAN])
    .chain((0..2000).map(|_| f64::from_bits(random.u64(..))))
    .map(Value::Float)
    .collect();
    let integers = [i64::MIN, -1, 0, 9007199254740993, i64::MAX];
    let texts = ["", " 007 ", "a\0b", "größe 🦀\r\n", "NaN", "1e5", LONG];
    let decimals = [
        "9007199254740993",
        "-19.99",
        "1e300",
        "1e-7",
        "-Infinity",
        "NaN",
    ];
    let times = [
        "2024-02-29",
        "2024-02-29 12:00:00",
        "9999-12-31T23:59:59.999999999+14:00",
    ];
    vec![
        ("bigint", integers.map(Value::Int).into()),
        ("double precision", floats),
        ("varchar(3)", texts.map(Value::from).into()),
        (
            "blob",
            vec![Value::Bytes(vec![]), Value::Bytes((0..=255).collect())],
        ),
        ("boolean", vec![true.into(), false.into()]),
        ("numeric", decimals.map(decimal).into()),
        (
            "decimal text",
            [LONG, "1.50", "-0", "NaN"].map(decimal).into(),
        ),
        (
            "datetime",
            times
                .map(time)
                .into_iter()
                .chain([1700000000.into()])
                .collect(),
        ),
        ("json", vec![r#"{"n": 1.50}"#.into()]),
        ("point", vec!["(1, 2)".into()]),
    ]
}

#[tokio::test]
async fn extreme_values_come_back_exactly_and_so_does_their_printed_form() {
    let db = Db::memory().await;
    for (declared, mut values) in extremes() {
        values.push(Value::Null);
        assert_same(
            &through(&db, declared, &values).await.unwrap(),
            &values,
            declared,
        );
        let text: Vec<_> = values.iter().map(printed).collect();
        assert_same(
            &through(&db, declared, &text).await.unwrap(),
            &values,
            declared,
        );
    }
}

#[tokio::test]
async fn a_value_is_converted_by_the_declared_type() {
    let db = Db::memory().await;
    let nested = Record::new()
        .with("a", vec![decimal(LONG), decimal("NaN"), Value::Null])
        .with("b", vec![1_u8]);
    let json = format!(r#"{{"a":[{LONG},"NaN",null],"b":"AQ=="}}"#);
    for (declared, given, expected) in [
        ("integer", " +007 ".into(), 7.into()),
        (
            "integer",
            "9007199254740993.00".into(),
            9007199254740993_i64.into(),
        ),
        (
            "int8",
            decimal("1.2345678901234568e18"),
            1234567890123456800_i64.into(),
        ),
        ("integer", "".into(), Value::Null),
        ("integer", true.into(), 1.into()),
        ("real", "0.10000000000000001".into(), 0.1.into()),
        ("real", (-0.0).into(), 0.0.into()),
        ("", (-0.0).into(), (-0.0).into()),
        ("real", ".5E1".into(), 5.0.into()),
        ("real", "-inf".into(), f64::NEG_INFINITY.into()),
        ("real", i64::MIN.into(), (i64::MIN as f64).into()),
        ("decimal(5,2)", "12.50".into(), decimal("12.5")),
        ("bool", "YES".into(), true.into()),
        ("bool", "f".into(), false.into()),
        ("bool", "0".into(), false.into()),
        ("date", " ".into(), Value::Null),
        ("text", decimal(LONG), LONG.into()),
        ("text", u64::MAX.into(), "18446744073709551615".into()),
        ("text", (0.1 + 0.2).into(), "0.30000000000000004".into()),
        ("text", true.into(), "true".into()),
        ("text", vec![0x61_u8].into(), "a".into()),
        ("json", nested.into(), json.into()),
        ("", "007".into(), "007".into()),
        ("", decimal("1.0"), 1.0.into()),
        ("", decimal(LONG), LONG.into()),
    ] {
        let case = format!("{given:?} as {declared}");
        assert_same(
            &through(&db, declared, &[given]).await.expect(&case),
            &[expected],
            &case,
        );
    }
}

#[tokio::test]
async fn a_value_that_would_lose_a_digit_or_its_meaning_is_refused() {
    let db = Db::memory().await;
    let deep = (0..65).fold(Value::Null, |inner, _| vec![inner].into());
    for (declared, given, says) in [
        ("numeric", decimal(LONG), "DECIMAL TEXT"),
        ("numeric", "0.10000000000000001".into(), "would round"),
        ("integer", "9223372036854775809".into(), "range"),
        ("integer", u64::MAX.into(), "range"),
        ("integer", "9".repeat(100_000).into(), "range"),
        ("real", 9007199254740993_i64.into(), "would round"),
        ("real", LONG.into(), "would round"),
        ("real", "1e999".into(), "range"),
        ("real", "1e-99999999999999999999".into(), "would round"),
        (
            "uuid",
            "12345678901234567890123456789e12".into(),
            "would round",
        ),
        ("string", "01234".into(), "leading `0`"),
        ("any", "+4930123".into(), "leading `0` or `+`"),
        ("real", "1,5".into(), "expected a number"),
        ("integer", "marker".into(), "expected a number"),
        ("boolean", "maybe".into(), "expected true or false"),
        ("date", "01/02/2024".into(), "more than one way"),
        ("blob", "no base64".into(), "must be base64"),
        ("text", deep, "more than 64 deep"),
    ] {
        let error = assert_refused(through(&db, declared, &[Value::Null, given]).await, says);
        let text = error.to_string().to_lowercase();
        assert!(
            text.contains(&format!("record 2, column `v`: declared as {declared}:")),
            "{text}"
        );
        assert!(!text.contains("marker"));
        assert_eq!(db.int("select count(*) from t").await, 0);
    }
}

#[tokio::test]
async fn whatever_number_is_accepted_keeps_every_digit() {
    let (db, mut random) = (Db::memory().await, fastrand::Rng::with_seed(5));
    db.put("create table t (v numeric)").await;
    let mut accepted = 0;
    for _ in 0..500 {
        let mut digits = |most| -> String {
            let count = random.usize(1..most);
            (0..count).map(|_| random.char('1'..='9')).collect()
        };
        let number = format!("{}.{}", digits(14), digits(10));
        let put = Request::new("t").body(Record::new().with("v", &number));
        match db.try_put(put).await {
            Ok(_) => {
                accepted += 1;
                assert_eq!(
                    db.row("delete from t returning v").await,
                    [decimal(&number)]
                );
            }
            refused => {
                assert!(number.len() > 16, "a float holds {number}");
                assert_refused(refused, "would round");
            }
        }
    }
    assert!((100..500).contains(&accepted));
}

#[tokio::test]
async fn any_in_a_strict_table_converts_nothing() {
    let db = Db::memory().await;
    db.put("create table t (v any, b blob) strict").await;
    let record = Record::new().with("v", "007").with("b", "AQ==");
    db.put(Request::new("t").body(record)).await;
    assert_eq!(
        db.row("select * from t").await,
        ["007".into(), vec![1_u8].into()]
    );
}

#[tokio::test]
async fn an_argument_keeps_its_value() {
    let db = Db::memory().await;
    for (given, expected) in [
        (i64::MIN.into(), i64::MIN.into()),
        (5e-324.into(), 5e-324.into()),
        (f64::NAN.into(), "NaN".into()),
        (true.into(), 1.into()),
        (decimal("9007199254740993"), 9007199254740993_i64.into()),
        (decimal("0.1"), 0.1.into()),
        (decimal(LONG), LONG.into()),
        (Value::Bytes(vec![]), Value::Bytes(vec![])),
        (vec![Value::Int(1), "a".into()].into(), r#"[1,"a"]"#.into()),
        (Value::Null, Value::Null),
    ] {
        let given: Value = given;
        assert_eq!(
            db.row(Request::new("select $1").arg(given)).await,
            [expected]
        );
    }
}

#[tokio::test]
async fn a_stored_value_of_another_class_is_read_as_it_is() {
    let db = Db::memory().await;
    db.put("create table t (a integer, b date, c decimal, d blob)")
        .await;
    db.put("insert into t values ('n/a', 'soon', x'00', 'words')")
        .await;
    let expected = [
        "n/a".into(),
        "soon".into(),
        vec![0_u8].into(),
        b"words"[..].into(),
    ];
    assert_eq!(db.row("select * from t").await, expected);
}

#[tokio::test]
async fn text_that_is_not_utf8_is_an_error_that_names_the_column() {
    let db = Db::memory().await;
    let outcome = db.try_get("select 1, cast(x'ff' as text) as name").await;
    assert_refused(outcome, "column `name` holds text that is not UTF-8");
}

#[tokio::test]
async fn a_name_or_declared_type_that_is_not_utf8_is_refused() {
    let db = Db::file().await;
    let latin1 = "pragma writable_schema = on; begin;
        create table typed (a size); insert into typed values (1);
        create table named (size, b); insert into named values (1, 2);
        update sqlite_schema set sql = replace(sql, 'size', cast(x'6772f6df65' as text)); commit";
    db.outsider().execute_batch(latin1).unwrap();
    for table in ["typed", "named"] {
        let everything = format!("select * from {table}");
        assert_refused(db.try_get(everything).await, "is not UTF-8");
        assert_refused(db.broker.schema("db", table).await, "is not UTF-8");
    }
    assert_eq!(db.int("select cast(a as integer) from typed").await, 1);
    assert_eq!(db.int("select b from named").await, 2);
}
