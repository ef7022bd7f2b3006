//! JSON in and out of values, and the conversions between items.

use tollgate_actors::{ErrorKind, Item, Message, Record, Value};

#[test]
fn a_record_crosses_a_message_with_every_digit_and_its_fields_in_order() {
    let text = r#"{"z": 9007199254740993, "a": 12345678901234567890.123456789, "m": [null]}"#;
    let record = Item::from(Message::new(text)).into_record().unwrap();
    let expected = Record::new()
        .with("z", 9_007_199_254_740_993_i64)
        .with("a", Value::Decimal("12345678901234567890.123456789".into()))
        .with("m", vec![Value::Null]);
    assert_eq!(record, expected);
    let line = String::from_utf8(Item::from(record).into_bytes().unwrap()).unwrap();
    let expected = r#"{"z":9007199254740993,"a":"12345678901234567890.123456789","m":[null]}"#;
    assert_eq!(line, format!("{expected}\n"));
}

#[test]
fn a_message_that_holds_no_record_is_refused_with_the_cause() {
    let deep = format!(
        r#"{{"a": {}1{}}}"#,
        "[".repeat(100_000),
        "]".repeat(100_000)
    );
    for (body, cause) in [
        (&b"\xff"[..], "not text"),
        (b"[1]", "not an object"),
        (b"hello", "not valid JSON"),
        (br#"{"a": 1, "a": 2}"#, "the field `a` twice"),
        (deep.as_bytes(), "nested more than 32 deep"),
    ] {
        let error = Item::from(Message::new(body)).into_record().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Request);
        assert!(error.to_string().contains(cause), "{error}");
    }
}
