//! util-linux's `script` lends the terminal.

use tollgate_test_support::process::program;
use tollgate_test_support::redis::RedisServer;

use crate::folder::{DB, ENDLESS, Folder, Ran, TOLLGATE};

/// What a get shows, stderr included.
fn shown(target: &str, what: &str) -> String {
    run(&Folder::new(), &["get", target, what])
}

fn run(folder: &Folder, args: &[&str]) -> String {
    let mut script = folder.program(program("script"));
    let mut line = String::from(r#""$BINARY""#);
    for (index, arg) in args.iter().enumerate() {
        script.env(format!("ARG{index}"), arg);
        line += &format!(r#" "$ARG{index}""#);
    }
    script
        .args(["-qec", &line, "/dev/null"])
        .env("BINARY", TOLLGATE);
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

#[test]
fn a_catalog_and_a_type_are_tables_and_a_schema_is_laid_out() {
    let folder = Folder::with_table("id integer");
    let catalog = "name  kind   status  reason\n────  ─────  ──────  ──────\nitem  table  ok        NULL\n(1 item)\n";
    assert_eq!(run(&folder, &["catalog", DB]), catalog);
    let schema = run(&folder, &["schema", DB, "item"]);
    assert!(schema.contains("\n  \"title\": \"item\",\n"), "{schema}");
    let described = run(&folder, &["types", "sqlite"]);
    for part in [
        "lease get put catalog",
        "mode       query    rw       ro|rw|rwc|memory",
    ] {
        assert!(described.contains(part), "{described}");
    }
}

#[test]
fn a_long_line_is_shown_in_parts_that_cut_no_character() {
    let (folder, line) = (Folder::new(), "a螺".repeat(100_000));
    folder.write("long", format!("{line}\r\nend"));
    assert!(run(&folder, &["get", "file:.", "long"]) == line + "\nend\n");
}
