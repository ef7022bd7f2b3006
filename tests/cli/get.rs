use std::io::{BufRead, BufReader};

use crate::folder::{DB, ENDLESS, Folder, Ran, interrupt};

#[test]
fn a_pipe_gets_json_lines_with_the_columns_in_order_and_every_digit() {
    let query = "select 9007199254740993 as z, 0.1 as a, x'00ff' as b, 'é\n' as t, null as n";
    let ran = Folder::new().run(&["get", DB, query]);
    let row = r#"{"z":9007199254740993,"a":0.1,"b":"AP8=","t":"é\n","n":null}"#;
    assert_eq!(ran.done(), format!("{row}\n"));
    assert_eq!(ran.stderr, "");
}

#[test]
fn arguments_are_data_even_when_they_look_like_sql_or_a_flag() {
    let query = "select ?1 as a, ?2 as b";
    let ran = Folder::new().run(&["get", DB, query, "--arg", "'; --", "--arg", "-5"]);
    assert_eq!(ran.done(), "{\"a\":\"'; --\",\"b\":\"-5\"}\n");
}

#[test]
fn an_endless_result_streams_and_a_closed_pipe_ends_it_quietly() {
    let folder = Folder::new();
    let mut child = folder.command(&["get", DB, ENDLESS]).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    assert_eq!(lines.nth(19_999).unwrap().unwrap(), r#"{"i":20000}"#);
    drop(lines);
    let ran = Ran::after(child);
    assert_eq!((ran.status, &*ran.stderr), (Some(0), ""));
}

#[test]
fn ctrl_c_ends_a_get_whose_reader_has_stalled() {
    let folder = Folder::new();
    let mut child = folder.command(&["get", DB, ENDLESS]).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    lines.next().unwrap().unwrap();
    interrupt(&child);
    Ran::after(child).failed(130, "interrupted");
}

#[test]
fn a_failure_after_some_rows_still_fails_the_command() {
    let query = format!("select abs(-9223372036854755807 - i) as n from ({ENDLESS})");
    let ran = Folder::new().run(&["get", DB, &query]);
    ran.failed(1, "overflow");
    assert!(ran.text().starts_with("{\"n\":9223372036854755808}\n"));
    assert!(ran.text().ends_with("}\ntollgate: the get failed here\n"));
}

#[cfg(target_os = "linux")]
#[test]
fn a_full_disk_is_a_failure() {
    let full = std::fs::File::create("/dev/full").unwrap();
    let folder = Folder::new();
    let ran = Ran::of(folder.command(&["get", DB, "select 1"]).stdout(full));
    ran.failed(1, "cannot write the output");
}

#[test]
fn two_columns_of_one_name_are_both_printed_with_one_warning() {
    let ran = Folder::new().run(&["get", DB, "select 1 as a, 2 as a union all select 3, 4"]);
    assert_eq!(ran.done(), "{\"a\":1,\"a\":2}\n{\"a\":3,\"a\":4}\n");
    assert_eq!(ran.stderr.matches("two columns are named `a`").count(), 1);
}

#[test]
fn control_characters_in_an_error_stay_text() {
    let ran = Folder::new().run(&["get", DB, "select * from \"\x1b[2J\""]);
    ran.failed(1, r"\u{1b}[2J");
    assert!(!ran.stderr.contains('\x1b'));
}

#[test]
fn what_a_type_cannot_do_is_refused_without_connecting() {
    let folder = Folder::new();
    let mail = folder.run(&["get", "smtp://127.0.0.1:1", "inbox"]);
    mail.failed(2, "the type `smtp` has no get");
    for option in ["--batch=2", "--wait=1s"] {
        let ran = folder.run(&["get", DB, "select 1", option]);
        ran.failed(2, "are for a queue");
    }
    assert_eq!(folder.names(), [""; 0]);
}
