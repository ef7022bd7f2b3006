use crate::folder::Folder;

const TABLE: &str = "id integer, note text";

#[test]
fn every_layout_gives_the_same_rows() {
    let (one, two) = (r#"{"id":1,"note":"é]"}"#, r#"{"id":2,"note":null}"#);
    let folder = Folder::with_table(TABLE);
    for (name, file) in [
        ("a.jsonl", format!("{one}\n{two}")),
        ("a.jsonl", format!("\u{feff}{one}\r\n \r\n{two} \r\n\r\n")),
        ("a.jsonl", format!("{one}\r{two}\r")),
        ("a.jsonl", format!("[{one},\n{two}]")),
        (
            "a.jsonl",
            r#"{"note":"\u00e9]","id":"1"}~{"id":2.0}"#.replace('~', "\n"),
        ),
        ("a.json", format!("[{one},{two}]")),
        (
            "a.json",
            format!("\u{feff}\r\n[\r\n {one} ,\r\n {two}\r\n]\r\n"),
        ),
        ("a.json", format!("{one}{two}").replace(',', ",\n  ")),
    ] {
        folder.put(name, &file).done();
        assert_eq!(folder.take_items(), format!("{one}\n{two}\n"), "{file:?}");
    }
}

#[test]
fn numbers_keep_every_digit_at_any_depth() {
    let folder = Folder::with_table(TABLE);
    let (long, nested) = (
        "12345678901234567890.123456789",
        "[1.10,{\"z\":1e400,\"a\":2}]",
    );
    let file = format!(r#"[{{"id":9007199254740993,"note":{long}}},{{"note":{nested}}}]"#);
    folder.put("a.json", file).done();
    let rows = format!(
        "{{\"id\":9007199254740993,\"note\":\"{long}\"}}\n{{\"id\":null,\"note\":{nested:?}}}\n"
    );
    assert_eq!(folder.items(), rows);
}

#[test]
fn nesting_is_taken_up_to_its_limit_and_no_further() {
    let folder = Folder::with_table(TABLE);
    let nested = |depth| format!("{{\"note\":{}{}}}", "[".repeat(depth), "]".repeat(depth));
    for name in ["a.json", "a.jsonl"] {
        folder.put(name, nested(31)).done();
        for depth in [32, 50_000] {
            let ran = folder.put(name, nested(depth));
            ran.failed(1, "line 1: arrays and objects are nested more than 32 deep");
        }
    }
}

#[test]
fn a_bad_line_is_named_with_its_cause() {
    let folder = Folder::with_table(TABLE);
    for (file, cause) in [
        (
            &b"{}\n{\"id\":1\n{}\n"[..],
            "line 2: not valid JSON: it ends",
        ),
        (b"{}\r\n\r\n{\"id\":1,}\r\n", "no comma follows the last"),
        (b"{\"id\":NaN}", "NaN and Infinity need double quotes"),
        (
            b"{}\n{} {}\n",
            "line 2: not valid JSON: trailing characters",
        ),
        (b"{}\n[1]\n", "line 2: a record must be a JSON object"),
        (
            b"{\"id\":1,\"id\":2}",
            "line 1: an object has the field `id` twice",
        ),
        (b"{}\n{\"note\":\"\xe9\"}", "line 2: the text is not UTF-8"),
        (b"// parts\n{}", "JSON has no comments"),
        (b"id,note\n1,a\n", "set --format to csv"),
    ] {
        folder.put("a.jsonl", file).failed(1, cause);
    }
    assert_eq!(folder.items(), "");
}

#[test]
fn a_bad_document_is_named_with_its_line_and_cause() {
    let folder = Folder::with_table(TABLE);
    for (file, cause) in [
        ("", "line 1: the input is empty"),
        ("[\n{},\n{}\n", "line 3: not valid JSON: it ends"),
        ("[\n{},\n]", "line 3: not valid JSON: trailing comma"),
        ("[{}]\n[{}]", "line 2: not valid JSON: trailing characters"),
        ("[\r{},\r{\r\"id\": NaN}]", "line 4: not valid JSON"),
        ("[\n{},\n7\n]", "line 3: a record must be a JSON object"),
        (
            "[{},\n{\"id\":1,\n\"id\":2}]",
            "line 3: an object has the field",
        ),
        (
            "[\n{\n},\n{\n},\n\n{\n\"id\":\"x\"}]",
            "line 7, column `id`",
        ),
    ] {
        folder.put("a.json", file).failed(1, cause);
    }
    assert_eq!(folder.items(), "");
}
