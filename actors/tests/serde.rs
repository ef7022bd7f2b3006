//! Values and records to and from serde types, and as JSON.

use std::collections::BTreeMap;
use std::fmt::Debug;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tollgate_actors::adapter::{Address, BoxFuture, ConnectContext, Get, ReplyWriter};
use tollgate_actors::{Adapter, BoxError, Broker, ErrorKind, Record, Request, Result, Value};

const LONG: &str = "12345678901234567890.123456789";

fn decimal(digits: &str) -> Value {
    Value::Decimal(digits.into())
}

#[track_caller]
fn assert_converts<T: Serialize + DeserializeOwned + PartialEq + Debug>(
    typed: T,
    value: impl Into<Value>,
) {
    let value = value.into();
    assert_eq!(Value::from_serde(&typed).unwrap(), value);
    assert_eq!(value.to_serde::<T>().unwrap(), typed);
}

#[track_caller]
fn refusal<T: Debug>(outcome: Result<T>) -> String {
    let error = outcome.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Request);
    error.to_string()
}

#[derive(Serialize, Deserialize, PartialEq, Debug)]
enum Shape {
    Point,
    Circle(u8),
    Line(u8, u8),
    Square { side: u8 },
}

#[derive(Serialize, Deserialize, PartialEq, Debug)]
struct Id(u64);

#[derive(Serialize, Deserialize, PartialEq, Debug)]
struct Order {
    id: Id,
    note: Option<String>,
    lines: Vec<Line>,
}

#[derive(Serialize, Deserialize, PartialEq, Debug)]
struct Line {
    count: u8,
}

fn one_of_each() -> Record {
    Record::new()
        .with("null", Value::Null)
        .with("bool", true)
        .with("int", 9007199254740993_i64)
        .with("float", 0.1)
        .with("endless", f64::NEG_INFINITY)
        .with("decimal", decimal(LONG))
        .with("text", "größe")
        .with("bytes", vec![0_u8, 255])
        .with("time", Value::Time("2024-02-29T12:00:00Z".into()))
        .with("list", vec![decimal("1.50"), Value::Bytes(vec![])])
        .with("record", Record::new().with("b", 1).with("a", 2))
}

#[test]
fn scalars_convert_both_ways_without_rounding() {
    assert_converts(i64::MIN, i64::MIN);
    assert_converts(i64::MAX as u64, i64::MAX);
    assert_converts(u64::MAX, decimal("18446744073709551615"));
    assert_converts(i128::MIN, decimal(&i128::MIN.to_string()));
    assert_converts(u128::MAX, decimal(&u128::MAX.to_string()));
    assert_converts(7_i128, 7);
    assert_converts(0.1_f32, 0.1_f32);
    assert_converts(f64::INFINITY, f64::INFINITY);
    assert_converts('é', "é");
    assert_converts((), Value::Null);
    assert_converts(Some(false), false);
}

#[test]
fn bytes_stay_bytes_and_other_lists_stay_lists() {
    assert_converts(vec![1_u8, 2], vec![1_u8, 2]);
    assert_converts(Vec::<u8>::new(), Value::Bytes(vec![]));
    assert_converts(Vec::<u16>::new(), Value::List(vec![]));
    assert_converts(vec![1_u16], vec![Value::Int(1)]);
    assert_eq!(
        Value::Bytes(vec![1, 2]).to_serde::<[u8; 2]>().unwrap(),
        [1, 2]
    );
    refusal(Value::Bytes(vec![1, 2, 3]).to_serde::<[u8; 2]>());
}

#[test]
fn a_variant_is_its_name_or_a_record_of_one_field() {
    let tagged = |name, content: Value| Record::new().with(name, content);
    assert_converts(Shape::Point, "Point");
    assert_converts(Shape::Circle(1), tagged("Circle", 1.into()));
    assert_converts(
        Shape::Line(1, 2),
        tagged("Line", vec![Value::Int(1), Value::Int(2)].into()),
    );
    assert_converts(
        Shape::Square { side: 3 },
        tagged("Square", tagged("side", 3.into()).into()),
    );
}

#[test]
fn structs_and_maps_are_records() {
    let order = Order {
        id: Id(7),
        note: None,
        lines: vec![Line { count: 2 }],
    };
    let lines = vec![Value::Record(Record::new().with("count", 2))];
    let record = Record::new().with("id", 7).with("note", Value::Null);
    assert_converts(order, record.with("lines", lines));
    assert_converts(BTreeMap::from([(-1, true)]), Record::new().with("-1", true));
    assert!(refusal(Record::from_serde(&[1, 2])).contains("only a struct or a map"));
    let keyed_by_pair = BTreeMap::from([((1, 2), 3)]);
    assert!(refusal(Value::from_serde(&keyed_by_pair)).contains("keys must be text or integers"));
}

#[test]
fn a_record_fills_a_struct_by_name_and_a_tuple_by_position() {
    let record = Record::new().with("name", "bolt").with("count", 2);
    assert_eq!(record.to_serde::<Line>().unwrap(), Line { count: 2 });
    assert_eq!(record.to_serde::<(&str, u8)>().unwrap(), ("bolt", 2));
    assert_eq!(
        refusal(record.to_serde::<(String,)>()),
        "found 2 values, but there is room for 1"
    );
    assert_eq!(refusal(record.to_serde::<Order>()), "missing field `id`");
}

#[test]
fn a_value_inside_a_user_s_type_stays_as_it_is() {
    assert_converts(one_of_each(), one_of_each());
    assert_converts(Value::from(one_of_each()), one_of_each());
    assert_converts((Some(decimal(LONG)),), vec![decimal(LONG)]);
    let nan = Value::from_serde(&Value::Float(f64::NAN)).unwrap();
    assert!(matches!(nan, Value::Float(float) if float.is_nan()));
}

#[test]
fn a_decimal_is_an_integer_only_if_it_is_whole_and_in_range() {
    for (digits, whole) in [
        ("12.00", 12),
        ("-1.2e3", -1200),
        ("-0.0", 0),
        ("1200e-2", 12),
        ("+0.5E1", 5),
    ] {
        assert_eq!(
            decimal(digits).to_serde::<i16>().unwrap(),
            whole,
            "{digits}"
        );
    }
    for digits in [
        "12.5",
        "32768",
        "1e99",
        "1e-9223372036854775808",
        "NaN",
        "",
        ".",
        "-+1",
        "0ex",
    ] {
        refusal(decimal(digits).to_serde::<i16>());
    }
    refusal(decimal("-1").to_serde::<u128>());
    assert_eq!(decimal(LONG).to_serde::<&str>().unwrap(), LONG);
    assert_eq!(decimal("0.1").to_serde::<f64>().unwrap(), 0.1);
}

#[test]
fn a_number_that_a_float_cannot_hold_is_refused_rather_than_changed() {
    assert_eq!(
        Value::Int(1 << 53).to_serde::<f64>().unwrap(),
        9007199254740992.0
    );
    refusal(Value::Int(9007199254740993).to_serde::<f64>());
    refusal(Value::Int(i64::MAX).to_serde::<f64>());
    refusal(Value::Int(16777217).to_serde::<f32>());
    refusal(decimal("1e400").to_serde::<f64>());
    refusal(Value::Float(1e300).to_serde::<f32>());
    assert_eq!(
        decimal("-Infinity").to_serde::<f32>().unwrap(),
        f32::NEG_INFINITY
    );
    refusal(Value::Float(1.5).to_serde::<i64>());
}

#[test]
fn zero_and_one_are_the_only_numbers_that_are_booleans() {
    assert!(Value::Int(1).to_serde::<bool>().unwrap());
    assert!(!Value::Int(0).to_serde::<bool>().unwrap());
    refusal(Value::Int(2).to_serde::<bool>());
}

#[test]
fn an_error_gives_the_path_to_its_field_and_quotes_no_text() {
    let line = |count: Value| Value::Record(Record::new().with("count", count));
    let order = Record::new()
        .with("id", 1)
        .with("lines", vec![line(1.into()), line("marker".into())]);
    assert_eq!(
        refusal(order.to_serde::<Order>()),
        "field `lines[1].count`: expected u8, found text"
    );
    let unknown = refusal(Value::from("marker").to_serde::<Shape>());
    assert!(
        unknown.contains("`Point`") && !unknown.contains("marker"),
        "{unknown}"
    );
}

#[test]
fn json_keeps_the_order_of_fields_and_every_digit() {
    let expected = concat!(
        r#"{"null":null,"bool":true,"int":9007199254740993,"float":0.1,"endless":"-Infinity","#,
        r#""decimal":"12345678901234567890.123456789","text":"größe","bytes":"AP8=","#,
        r#""time":"2024-02-29T12:00:00Z","list":["1.50",""],"record":{"b":1,"a":2}}"#,
    );
    assert_eq!(serde_json::to_string(&one_of_each()).unwrap(), expected);
    let read: Record = serde_json::from_str(expected).unwrap();
    assert_eq!(serde_json::to_string(&read).unwrap(), expected);
    let large: Value = serde_json::from_str("18446744073709551615").unwrap();
    assert_eq!(large, Value::from(u64::MAX));
}

#[test]
fn every_conversion_takes_64_levels_and_refuses_65() {
    #[derive(Serialize, Deserialize, Debug)]
    struct Nest(Vec<Nest>);

    for (levels, fits) in [(64, true), (65, false)] {
        let typed = (1..levels).fold(Nest(vec![]), |inner, _| Nest(vec![inner]));
        let value = (1..levels).fold(Value::List(vec![]), |inner, _| vec![inner].into());
        let json = "[".repeat(levels) + &"]".repeat(levels);
        let errors = [
            Value::from_serde(&typed).err().map(|e| e.to_string()),
            value.to_serde::<Nest>().err().map(|e| e.to_string()),
            serde_json::to_string(&value).err().map(|e| e.to_string()),
            serde_json::from_str::<Value>(&json)
                .err()
                .map(|e| e.to_string()),
        ];
        for error in errors {
            assert_eq!(error.is_none(), fits, "{levels}: {error:?}");
            assert!(error.is_none_or(|error| error.contains("more than 64 deep")));
        }
    }
}

/// Answers a get with one item for each argument.
struct Echo;

impl Adapter for Echo {
    const NAME: &'static str = "echo";
    type Params = ();
    type Connection = ();

    fn parse(&self, _: &Address<'_>) -> Result<(), BoxError> {
        Ok(())
    }

    async fn connect(&self, _: &ConnectContext<'_, ()>) -> Result<(), BoxError> {
        Ok(())
    }

    async fn ping(&self, (): &mut ()) -> Result<(), BoxError> {
        Ok(())
    }

    fn as_get(&self) -> Option<&dyn Get<()>> {
        Some(self)
    }
}

impl Get<()> for Echo {
    fn get<'a>(
        &'a self,
        (): &'a mut (),
        request: &'a mut Request,
        reply: &'a ReplyWriter,
    ) -> BoxFuture<'a, Result<(), BoxError>> {
        Box::pin(async {
            for argument in request.arguments().iter().cloned() {
                match argument {
                    Value::Bytes(bytes) => reply.send(bytes).await,
                    other => reply.send(Record::new().with("count", other)).await,
                }
            }
            Ok(())
        })
    }
}

#[tokio::test]
async fn a_reply_converts_each_record_and_names_the_one_that_does_not_fit() {
    let broker = Broker::builder().adapter(Echo).start().await.unwrap();
    let rows = async |request| broker.get("echo:", request).await?.rows::<Line>().await;
    let lines = rows(Request::new("").args([1, 2])).await.unwrap();
    assert_eq!(lines, [Line { count: 1 }, Line { count: 2 }]);
    let error = rows(Request::new("").args([1, 256])).await.unwrap_err();
    assert_eq!(
        error.to_string(),
        "record 2: field `count`: expected u8, found integer `256`"
    );
    assert!(!error.is_retry_safe());
    let bytes = rows(Request::new("").arg(vec![1_u8])).await;
    assert_eq!(refusal(bytes), "the reply holds bytes, not records");
}
