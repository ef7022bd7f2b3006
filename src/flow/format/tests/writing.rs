use super::{Format, csv};
use crate::{Record, Value};

fn written(format: &Format, records: &[Record]) -> String {
    String::from_utf8(format.encode(records.iter()).unwrap()).unwrap()
}

#[test]
fn csv_has_every_field_of_any_record() {
    let records = [
        Record::new().with("a", 1).with("b", ""),
        (Record::new().with("c", vec![Value::Bool(true), Value::Null])).with("a", &b"\0"[..]),
    ];
    let text = "a,b,c\n1,\"\",\nAA==,,\"[true,null]\"\n";
    assert_eq!(written(&Format::csv(), &records), text);
}

#[test]
fn text_that_a_spreadsheet_would_run_follows_an_apostrophe() {
    let texts = ["=1+1", "+49 30", "-x", "@a", "'=a", "-1.5", "+7", "'tis"];
    let records = texts.map(|text| Record::new().with("=a", text));
    let text = "'=a\n'=1+1\n'+49 30\n'-x\n'@a\n''=a\n-1.5\n+7\n'tis\n";
    assert_eq!(written(&Format::csv(), &records), text);
}

#[test]
fn the_options_spell_numbers_dates_and_null() {
    let format = csv(&[
        ("decimal", ","),
        ("date_format", "DD.MM.YYYY"),
        ("null", "-"),
    ]);
    let time = |text: &str| Value::Time(text.into());
    let record = (Record::new()
        .with("n", -1.5)
        .with("t", "1.500")
        .with("z", Value::Null))
    .with("d", time("2026-04-03"))
    .with("l", time("2026-04-03T14:05:00"))
    .with("u", time("2026-04-03T14:05:00Z"));
    let text = "n;t;z;d;l;u\n-1,5;'1.500;-;03.04.2026;03.04.2026 14:05:00;2026-04-03T14:05:00Z\n";
    assert_eq!(written(&format, &[record]), text);
}

#[test]
fn what_a_file_cannot_hold_is_refused() {
    let one = Record::new().with("a", "字");
    for (format, record, cause) in [
        (
            csv(&[("encoding", "latin1")]),
            one.clone(),
            "set `encoding`",
        ),
        (csv(&[("header", "b")]), one.clone(), "`a` is not among"),
        (csv(&[]), one.with("a", 2), "two columns are named `a`"),
    ] {
        let error = format.encode_one(&record).unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
}

#[test]
fn one_record_is_one_message() {
    let record = Record::new().with("a", Value::Decimal("1.50".into()));
    for (name, text, kind) in [
        ("json", "{\"a\":1.50}", "application/json"),
        ("jsonl", "{\"a\":1.50}\n", "application/x-ndjson"),
        ("csv", "a\n1.50\n", "text/csv"),
        ("tsv", "a\n1.50\n", "text/tab-separated-values"),
    ] {
        let format = Format::of_file(&format!("a.{name}")).unwrap();
        assert_eq!(format.encode_one(&record).unwrap(), text.as_bytes());
        assert_eq!((format.extension(), format.content_type()), (name, kind));
    }
}
