use super::{Format, assert_reads, csv};

#[test]
fn reading_goes_on_after_a_row_that_alone_is_bad() {
    let (first, last) = (r#"{"a":"1""#, r#"{"a":"3""#);
    for (format, input, fault) in [
        (csv(&[]), "a,b\n1,x\n2\n3,z", "3: the row ends"),
        (csv(&[]), "a,b\r1,x\r2,y,y\r3,z", "3: column 3 has a value"),
        (csv(&[]), "a,b\n1,x\n2,\"y\"y\n3,z", "3: a quote"),
        (csv(&[]), "a\n1\n2,y\n3", "3: column 2 has a value"),
        (
            Format::json_lines(),
            "{'a':'1'}\n{'a':\n{'a':'3'}",
            "2: not valid",
        ),
        (
            Format::json(),
            "[{'a':'1'},\n2,{'a':'3'}]",
            "2: a record must",
        ),
        (
            Format::json(),
            "[{'a':'1'},\n{'a':1,'a':2},{'a':'3'}]",
            "2: an object",
        ),
    ] {
        assert_reads(&format, input.replace('\'', "\""), &[first, fault, last]);
    }
}

#[test]
fn nothing_follows_a_fault_that_hides_where_the_next_row_begins() {
    let first = r#"{"a":"1""#;
    for (format, input, fault) in [
        (
            csv(&[]),
            &b"a,b\n1,x\n2,\"y\n3,\"z\"\n4,w"[..],
            "3! a quote",
        ),
        (
            csv(&[]),
            b"a,b\n1,x\n2,\xe9\n3,z",
            "3! the text is not UTF-8",
        ),
        (csv(&[]), b"a,b\n1,x\n2,\xc3", "3! the text is not UTF-8"),
        (Format::json(), b"[{\"a\":\"1\"},\n{a},{}]", "2! not valid"),
        (Format::json(), b"[{\"a\":\"1\"}\n{}]", "2! not valid"),
    ] {
        assert_reads(&format, input, &[first, fault]);
    }
}

#[test]
fn a_title_that_could_be_the_header_yields_no_row() {
    let input = "Parts\nMay\nid,name\n1,a\n";
    assert_reads(&csv(&[]), input, &["1! this row has fewer columns"]);
    assert_reads(
        &csv(&[("header", "3")]),
        input,
        &[r#"{"id":"1","name":"a"}"#],
    );
}

#[test]
fn a_kept_row_is_read_once_it_is_mended() {
    let mended = r#"{"a":"é","b":"2"}"#;
    for (format, input) in [
        (csv(&[]), &b"a;b\r\n\xe9;2;BAD\r\n"[..]),
        (csv(&[]), b"sep=:\na:b\n\xe9:2:BAD"),
        (csv(&[("header", "2")]), b"Title\na,b\n\xe9,2,BAD"),
        (csv(&[("header", "a,b")]), b"\xe9|2|BAD"),
        (Format::json_lines(), b"{\"a\":\"\xe9\",\"b\":\"2\"BAD}"),
    ] {
        let format = format.option("encoding", "latin1").unwrap();
        let fault = format.decode(input).next().unwrap().unwrap_err();
        let kept = fault.text.unwrap();
        assert!(format.decode_kept(&kept).next().unwrap().is_err(), "{kept}");
        let kept = kept.replace("BAD", "");
        let rows = format
            .decode_kept(&kept)
            .map(|row| row.unwrap().record.to_json().unwrap());
        assert_eq!(rows.collect::<Vec<_>>(), [mended], "{kept}");
    }
}
