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

#[test]
fn the_members_of_an_array_are_read_one_at_a_time() {
    let each = |text| Value::each_from_json(text)?.collect::<Result<Vec<_>, _>>();
    let members = each(" [1 ,\n\"],\",[2],{\"a\":null}, -0.5 ] ").unwrap();
    let whole = Value::from_json(r#"[1,"],",[2],{"a":null},-0.5]"#).unwrap();
    assert_eq!(Value::List(members), whole);
    assert_eq!(each("[ ]").unwrap(), []);
    assert_eq!(each("7").unwrap(), [Value::Int(7)]);
    assert!(each("[1,]").is_err());
    assert_eq!(each("[1,\n{\"a\":1,\"a\":2}]").unwrap_err().line(), 2);
}

#[test]
fn the_limit_on_size_is_for_a_whole_value_or_for_each_member() {
    let text = format!("[{}0]", "{},".repeat(600_000));
    let error = Value::from_json(&text).unwrap_err().to_string();
    assert_eq!(error, "the record is larger than 64 MiB once it is decoded");
    let each = Value::each_from_json(&text).unwrap();
    assert_eq!(each.filter(Result::is_ok).count(), 600_001);
}
