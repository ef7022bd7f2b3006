use proptest::collection::{btree_map, btree_set, vec};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use super::{Format, csv};
use crate::flow::format::parser::Parser;
use crate::{Columns, Record, Value};

/// What the formats give a meaning to.
#[rustfmt::skip]
const PIECES: &[&str] = &[
    ",", ";", "\t", "|", ":", "\"", "\"\"", "'", " ", "\n", "\r", "\r\n", "\u{feff}", "=", "-", "#",
    "a", "b", "é", "字", "🦀", "1", "1,5", "1.234", "03/04/2026", "12/31/2026", "NA", "sep=", "```",
    "{", "}", "[", "]", "\\", "{\"a\":1}", "\"a\":",
];

fn text(most: usize) -> impl Strategy<Value = String> {
    vec(select(PIECES), 0..most).prop_map(|pieces| pieces.concat())
}

fn csv_format() -> impl Strategy<Value = Format> {
    let options = vec![
        ("delimiter", ";"),
        ("delimiter", "tab"),
        ("delimiter", "space"),
        ("delimiter", ","),
        ("encoding", "utf-16be"),
        ("encoding", "utf-8-bom"),
        ("null", "NA"),
        ("decimal", ","),
        ("decimal", "."),
        ("date_format", "%d/%m/%Y"),
    ];
    vec(select(options), 0..4).prop_map(|options| csv(&options))
}

fn any_format() -> impl Strategy<Value = Format> {
    let header = select(vec!["true", "true", "none", "2", "a,b"]);
    let csv =
        (csv_format(), header).prop_map(|(csv, header)| csv.option("header", header).unwrap());
    prop_oneof![csv, Just(Format::json()), Just(Format::json_lines())]
}

fn any_input() -> impl Strategy<Value = Vec<u8>> {
    let document = (select(vec!["", "a,b\n", "[", "{}\n"]), text(120));
    let document = document.prop_map(|(start, rest)| format!("{start}{rest}").into_bytes());
    let damaged = (text(40), vec(any::<u8>(), 0..40));
    prop_oneof![
        3 => document,
        1 => damaged.prop_map(|(text, bytes)| [text.into_bytes(), bytes].concat()),
    ]
}

/// Rows of text and null. One of nothing but null is an empty row, which is passed over.
fn table() -> impl Strategy<Value = Vec<Record>> {
    let name = text(3).prop_map(|name| name.trim().to_owned());
    let names = btree_set(
        name.prop_filter("has a name", |name| !name.is_empty()),
        1..4,
    );
    names.prop_flat_map(|names| {
        let cell = proptest::option::weighted(0.8, text(4)).prop_map(Value::from);
        let row = vec(cell, names.len())
            .prop_filter("has a value", |row| !row.iter().all(Value::is_null));
        let columns: Columns = names.into_iter().collect();
        vec(
            row.prop_map(move |row| Record::from_columns(columns.clone(), row)),
            1..6,
        )
    })
}

fn json_record() -> impl Strategy<Value = Record> {
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::Bool),
        any::<i64>().prop_map(Value::Int),
        "-?[1-9][0-9]{0,30}\\.[0-9]{1,30}".prop_map(Value::Decimal),
        prop_oneof![text(6), any::<String>()].prop_map(Value::Text),
    ];
    let value = leaf.prop_recursive(3, 12, 3, |inner| {
        prop_oneof![
            vec(inner.clone(), 0..3).prop_map(Value::List),
            btree_map(text(3), inner, 0..3).prop_map(|fields| Record::from_iter(fields).into()),
        ]
    });
    btree_map(text(3), value, 0..4).prop_map(Record::from_iter)
}

fn records(format: &Format, bytes: &[u8]) -> Result<Vec<Record>, String> {
    let shown = |fault| format!("{fault:?} in {:?}", String::from_utf8_lossy(bytes));
    let rows = format
        .decode(bytes)
        .map(|row| Ok(row.map_err(shown)?.record));
    rows.collect()
}

/// CSV has no types, so text that is a plain number or date may come back as one.
fn as_text(table: Vec<Record>) -> Vec<Record> {
    let texts = |row: &Record| {
        row.iter()
            .map(|(name, value)| (name, value.as_str()))
            .collect()
    };
    table.iter().map(texts).collect()
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn csv_gives_back_what_was_written(format in csv_format(), table in table()) {
        let bytes = format.encode(table.iter()).unwrap();
        prop_assert_eq!(records(&format, &bytes).map(as_text), Ok(table));
    }

    #[test]
    fn csv_without_a_header_gives_back_what_was_written(format in csv_format(), table in table()) {
        let names = serde_json::to_string(table[0].columns().names()).unwrap();
        let format = format.option("header", &names).unwrap();
        let bytes = format.encode(table.iter()).unwrap();
        prop_assert_eq!(records(&format, &bytes).map(as_text), Ok(table));
    }

    #[test]
    fn csv_gives_back_numbers_and_dates_in_their_own_spelling(
        format in csv_format(),
        number in "-?(0|[1-9][0-9]{0,8})\\.[0-9]{1,5}",
        time in "[12][0-9]{3}-(0[1-9]|1[012])-[012][1-8](T[01][0-9]:[0-5][0-9]:00)?",
    ) {
        let format = format.option("decimal", ",").unwrap().option("date_format", "M/D/YYYY").unwrap();
        let record = Record::new().with("n", Value::Decimal(number)).with("t", Value::Time(time));
        let bytes = format.encode_one(&record).unwrap();
        prop_assert_eq!(records(&format, &bytes), Ok(vec![record]));
    }

    #[test]
    fn json_gives_back_what_was_written(
        format in select(vec![Format::json(), Format::json_lines()]),
        all in vec(json_record(), 0..4),
    ) {
        for one in &all {
            let bytes = format.encode_one(one).unwrap();
            prop_assert_eq!(records(&format, &bytes), Ok(vec![one.clone()]));
        }
        let bytes = format.encode(all.iter()).unwrap();
        prop_assert_eq!(records(&format, &bytes), Ok(all));
    }

    #[test]
    fn any_chunks_give_the_rows_of_the_whole(
        format in any_format(),
        input in any_input(),
        sizes in vec(1..9_usize, 1..5),
    ) {
        let (mut parser, mut rest, mut rows) = (Parser::new(&format), &input[..], Vec::new());
        for size in sizes.into_iter().cycle() {
            let mut chunk;
            (chunk, rest) = rest.split_at(size.min(rest.len()));
            let last = chunk.is_empty();
            rows.extend(std::iter::from_fn(|| parser.next(&mut chunk, last)));
            if last {
                break;
            }
        }
        prop_assert_eq!(rows, format.decode(&input).collect::<Vec<_>>());
    }

    #[test]
    fn any_bytes_give_rows_in_order_and_at_most_one_end(format in any_format(), input in any_input()) {
        let rows: Vec<_> = format.decode(&input).collect();
        let lines = rows.iter().map(|row| row.as_ref().map_or_else(|fault| fault.line, |row| row.line));
        prop_assert!(lines.is_sorted());
        for fault in rows.iter().rev().skip(1).filter_map(|row| row.as_ref().err()) {
            prop_assert!(fault.text.is_some());
        }
    }
}
