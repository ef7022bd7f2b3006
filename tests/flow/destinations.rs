//! What each kind of destination gets.

use tollgate_test_support::smtp::SmtpServer;

use crate::rig::{FAILED, FROM, Rig, csv};

const ANY_FILE: &str = r#"from = { resource = "inbox", what = "*", after = "delete" }"#;

#[test]
fn files_move_as_they_are_whether_held_or_streamed() {
    let rig = Rig::new();
    let large: Vec<u8> = (0..300_000_u32).map(|n| n as u8).collect();
    rig.drop_in("large [1].bin", &large);
    rig.drop_in("small.csv", b"\xff;\r\n");
    rig.drop_in("void", "");
    let to = r#"to = { resource = "spool", what = "out" }"#;
    rig.flow(&[ANY_FILE, to, "batch_bytes = 1000"])
        .counts(&[], [3, 3, 0])
        .done();
    let read = |name: &str| std::fs::read(rig.path("spool/out").join(name)).unwrap();
    assert!(read("large [1].bin") == large);
    assert_eq!(
        (read("small.csv"), read("void")),
        (b"\xff;\r\n".to_vec(), vec![])
    );
    assert!(rig.files("inbox").is_empty());
}

#[test]
fn each_batch_of_records_becomes_a_file_of_its_own_in_order() {
    let rig = Rig::new();
    rig.drop_in("a.jsonl", "{\"id\":1}\n{\"id\":2}\n{\"id\":3}\n");
    let to = r#"to = { resource = "spool", what = "out/items.csv" }"#;
    rig.flow(&[ANY_FILE, to, "batch = 2"])
        .counts(&[], [3, 3, 0])
        .done();
    let names = rig.files("spool/out");
    assert!(
        names
            .iter()
            .all(|one| one.starts_with("items-2") && one.ends_with(".csv"))
    );
    let lines = rig.contents("spool/out");
    assert_eq!(Vec::from_iter(lines.lines()), ["id", "1", "2", "id", "3"]);
}

#[test]
fn fields_are_picked_and_renamed() {
    let rig = Rig::new();
    rig.drop_in(
        "a.jsonl",
        "{\"ID\":1,\"Unit Price\":2,\"x\":0}\n{\"ID\":2}\n{\"Unit Price\":3}\n",
    );
    let to = r#"to = { resource = "spool", what = "out/", fields = ["price?", "id"], rename = { "Unit Price" = "price" } }"#;
    let ran = rig.flow(&[ANY_FILE, to, FAILED]).counts(&[], [3, 2, 1]);
    ran.failed(1, "a.jsonl, line 3: it has no field `id`");
    assert_eq!(
        rig.contents("spool/out"),
        "{\"price\":2,\"id\":1}\n{\"id\":2}\n"
    );
}

#[test]
fn a_statement_takes_fields_as_arguments_which_stay_data() {
    let rig = Rig::new();
    rig.sql("create table log (line text, file text)");
    rig.drop_in("a.csv", "id,note\n1,'); drop table log; --\n");
    let to = r#"to = { resource = "orders", what = "insert into log values ($1, $2)", args = ["{id}: {note}", "{file_name}"] }"#;
    rig.flow(&[FROM, to]).counts(&[], [1, 1, 0]).done();
    assert_eq!(
        rig.run(&["get", "orders", "select * from log"]).done(),
        "{\"line\":\"1: '); drop table log; --\",\"file\":\"a.csv\"}\n"
    );
}

#[test]
fn each_file_is_mailed_as_an_attachment() {
    let server = SmtpServer::start(&[]);
    let rig = Rig::new().with("mail", &server.url());
    rig.drop_in("may.csv", csv([1], &[]));
    rig.drop_in("june.csv", csv([2], &[]));
    let meta =
        r#"{ from = "a@example.com", subject = "New: {file_name}", attachment = "{file_name}" }"#;
    let to = format!(r#"to = {{ resource = "mail", what = "b@example.com", meta = {meta} }}"#);
    rig.flow(&[FROM, &to]).counts(&[], [2, 2, 0]).done();
    let mail = server.mail();
    assert_eq!(mail.len(), 2);
    assert!(mail[1].contains("New: may.csv"), "{}", mail[1]);
}
