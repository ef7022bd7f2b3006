//! util-linux's `script` lends the terminal.

use tollgate_test_support::process::program;
use tollgate_test_support::redis::RedisServer;

use crate::folder::{DB, ENDLESS, Folder, Ran, TOLLGATE};

/// What a get shows, stderr included.
fn shown(target: &str, what: &str) -> String {
    let folder = Folder::new();
    let mut script = folder.program(program("script"));
    script.args(["-qec", r#""$BINARY" get "$TARGET" "$WHAT""#, "/dev/null"]);
    script.envs([("BINARY", TOLLGATE), ("TARGET", target), ("WHAT", what)]);
    let ran = Ran::of(script.env("SHELL", "/bin/sh"));
    ran.done().replace("\r\n", "\n")
}

#[test]
fn a_table_lines_up_wide_letters_and_numbers() {
    let query = "select 7 as id, '螺栓' as name, x'00ff' as data \
                 union all select 1200, 'nut', null";
    let table = [
        "  id  name  data",
        "────  ────  ────",
        "   7  螺栓  AP8=",
        "1200  nut   NULL",
        "(2 rows)\n",
    ];
    assert_eq!(shown(DB, query), table.join("\n"));
}

#[test]
fn control_characters_in_names_and_values_stay_text() {
    let query = "select char(27) || '[2J' || char(10, 155, 8238) as \"\x07\"";
    let table = shown(DB, query);
    let lines: Vec<_> = table.lines().collect();
    assert_eq!(lines[0], r"\u{7}");
    assert_eq!(lines[2..], [r"\u{1b}[2J\n\u{9b}\u{202e}", "(1 row)"]);
}

#[test]
fn a_late_wide_value_is_shown_whole_below_the_one_header() {
    let query = format!("select iif(i = 3000, 1 << 62, 1) as n from ({ENDLESS} limit 3000)");
    let ones = "1\n".repeat(2999);
    let table = format!("n\n─\n{ones}4611686018427387904\n(3000 rows)\n");
    assert_eq!(shown(DB, &query), table);
}

#[test]
fn no_rows_are_said_to_be_none() {
    assert_eq!(shown(DB, "select 1 where 0"), "(0 rows)\n");
}

#[test]
fn bytes_are_shown_as_lines_of_text() {
    let server = RedisServer::start();
    let text = shown(&server.url(), r#"ECHO "é\r\n\x1b[2J\xff""#);
    assert_eq!(text, "é\n\\u{1b}[2J\\xff\n");
}
