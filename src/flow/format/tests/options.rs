use super::{Format, assert_reads, csv, shown};
use crate::ErrorKind;

/// Asserts what each cell is read as.
#[track_caller]
fn assert_cells(option: (&str, &str), cells: &[(&str, &str)]) {
    let format = csv(&[option, ("delimiter", "tab"), ("header", "c")]);
    for (cell, wanted) in cells {
        assert_eq!(shown(&format, cell), [format!(r#"{{"c":"{wanted}"}}"#)]);
    }
}

#[test]
fn decimal_rewrites_a_cell_only_if_all_of_it_is_a_number() {
    let numbers = [
        ("1,5", "1.5"),
        ("-1.234.567,890", "-1234567.890"),
        ("1.234", "1234"),
        ("1\u{a0}234,5", "1234.5"),
        ("1'234", "1234"),
        (",5", "0.5"),
        ("1,5E-03", "1.5E-03"),
    ];
    assert_cells(("decimal", ","), &numbers);
    let others = [
        "007",
        "1.5",
        "0.125",
        "1,2,3",
        "1,",
        "1.23,4",
        "1,5 kg",
        "192.168.100.200",
        "3.4.2026",
    ];
    assert_cells(("decimal", ","), &others.map(|text| (text, text)));
    assert_cells(("decimal", "."), &[("1,234.50", "1234.50"), ("1,5", "1,5")]);
}

#[test]
fn a_point_between_semicolons_is_in_doubt_until_something_settles_it() {
    let doubt = "2: column `b`: the point in `1.234` may set off thousands; set `decimal`";
    assert_reads(&csv(&[]), "a;b\nx;1.234", &[doubt]);
    assert_reads(&csv(&[]), "a;b\n1.5;1.234", &[doubt]);
    let row = r#"{"a":"x","b":"1.234"}"#;
    assert_reads(&csv(&[]), "a;b\nx;1.234\ny;1.5", &[row, "{"]);
    assert_reads(
        &csv(&[("decimal", ".")]),
        "a;b\nx;1.234",
        &[r#"{"a":"x","b":"1.234"}"#],
    );
}

#[test]
fn date_format_rewrites_a_date_and_the_time_after_it() {
    for pattern in ["%d/%m/%Y", "DD/MM/YYYY", "d/m/yyyy"] {
        let cells = [
            ("03/04/2026", "2026-04-03"),
            ("3/4/2026 9:05", "2026-04-03T09:05:00"),
            ("03/04/2026 14:05:06.5", "2026-04-03T14:05:06.5"),
            ("03/04/2026 2:05 PM", "2026-04-03T14:05:00"),
            ("03/04/26", "03/04/26"),
            ("31/02/2026", "31/02/2026"),
            ("03/04/2026 or so", "03/04/2026 or so"),
        ];
        assert_cells(("date_format", pattern), &cells);
    }
    assert_cells(("date_format", "DD-MMM-YY"), &[("03-APR-26", "2026-04-03")]);
    let zoned = [("3.4.2026 14:05 +0200", "2026-04-03T14:05:00+02:00")];
    assert_cells(("date_format", "%d.%m.%Y %H:%M %z"), &zoned);
}

#[test]
fn a_date_the_other_way_round_is_a_bad_row() {
    let format = csv(&[("date_format", "DD/MM/YYYY")]);
    let fault = "2: column `day`: `12/31/2026` has its day and month the other way round";
    assert_reads(&format, "day\n12/31/2026", &[fault]);
}

#[test]
fn null_is_text_within_quotes() {
    let row = r#"{"a":null,"b":"NA","c":null}"#;
    assert_reads(&csv(&[("null", "NA")]), "a,b,c\nNA,\"NA\",", &[row]);
}

#[test]
fn header_names_a_line_or_stands_in_for_one() {
    let row = r#"{"a":"1","b":"2"}"#;
    assert_reads(&csv(&[("header", "3")]), "x,\"y\r\n\r\na;b\r\n1;2", &[row]);
    assert_reads(&csv(&[("header", " a, b")]), "1;2", &[row]);
    assert_reads(&csv(&[("header", r#"["a", "b"]"#)]), "1,2", &[row]);
    assert_reads(
        &csv(&[("header", "none")]),
        "1,2",
        &[r#"{"column1":"1","column2":"2"}"#],
    );
    assert_reads(&csv(&[("header", "false")]), "", &[]);
    assert_reads(
        &csv(&[("header", "9")]),
        "a\n1",
        &["1! the input ends before line 9"],
    );
}

#[test]
fn of_two_delimiters_the_rows_choose_or_else_the_option() {
    let row = r#"{"a":"1","b, net":"2"}"#;
    assert_reads(&csv(&[]), "a;b, net\n1;2", &[row]);
    assert_reads(&csv(&[]), "a;b, net\n1;2,5", &["1! both ',' and ';'"]);
    let row = r#"{"a":"1","b, net":"2,5"}"#;
    assert_reads(&csv(&[("delimiter", ";")]), "a;b, net\n1;2,5", &[row]);
    assert_reads(
        &Format::of_file("A.TSV").unwrap(),
        "a\tb, net\n1\t2,5",
        &[row],
    );
}

#[test]
fn a_byte_order_mark_or_the_option_gives_the_encoding() {
    let utf_16 = |text: &str| Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes));
    let row = r#"{"a":"€"}"#;
    assert_reads(&csv(&[]), utf_16("\u{feff}a\r\n€"), &[row]);
    assert_reads(&csv(&[("encoding", "UTF-16LE")]), utf_16("a\r\n€"), &[row]);
    assert_reads(&csv(&[("encoding", "cp1252")]), b"a\n\x80", &[row]);
    assert_reads(&csv(&[]), utf_16("a\r\nb"), &["1! the text has zero bytes"]);
}

#[test]
fn a_wrong_option_is_named() {
    for (format, name, value, cause) in [
        (
            Format::json(),
            "decimal",
            ",",
            "`decimal` applies only to CSV",
        ),
        (Format::csv(), "quote", "'", "`quote` is no option"),
        (Format::csv(), "delimiter", ";;", "`delimiter` must be"),
        (Format::csv(), "encoding", "ansi", "`encoding` must be"),
        (Format::csv(), "header", "0", "`header` must be"),
        (Format::csv(), "header", "a,,b", "`header` must be"),
        (
            Format::csv(),
            "header",
            "a,a",
            "`header` is wrong: two columns",
        ),
        (Format::csv(), "null", "a,b", "`null` must be"),
        (Format::csv(), "decimal", ";", "`decimal` must be"),
        (
            Format::csv(),
            "date_format",
            "%d/%M/%Y",
            "`date_format` must have",
        ),
    ] {
        let error = format.option(name, value).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Settings);
        assert!(error.to_string().starts_with(cause), "{error}");
    }
}
