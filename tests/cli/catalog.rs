use serde_json::{Value, json};

use crate::folder::{DB, Folder, Ran, TOLLGATE};

/// With the table `item`, and the view `old` of a table that is gone.
fn shop() -> Folder {
    let folder = Folder::with_table("id integer");
    folder
        .run(&["put", DB, "create view old as select * from gone"])
        .done();
    folder
}

fn parsed(text: &str) -> Value {
    serde_json::from_str(text).unwrap()
}

#[test]
fn each_item_is_a_line_with_its_status() {
    let lines = r#"{"name":"item","kind":"table","status":"ok","reason":null}
{"name":"old","kind":"view","status":"broken","reason":"no such table: main.gone"}
"#;
    assert_eq!(shop().run(&["catalog", DB]).done(), lines);
}

#[test]
fn the_listing_and_the_statuses_go_to_files_in_the_format_of_their_names_or_of_the_option() {
    let folder = shop();
    folder.write("a.JSON", "older");
    let ran = folder.run(&["catalog", DB, "--out", "a.JSON", "--status-out", "b.xml"]);
    assert_eq!(ran.done(), "");
    assert_eq!(ran.stderr, "(2 items, of which 1 cannot be read)\n");
    let listing = json!([{"name": "item", "kind": "table"}, {"name": "old", "kind": "view"}]);
    assert_eq!(parsed(&folder.read("a.JSON")), listing);
    let statuses = r#"<?xml version="1.0" encoding="UTF-8"?>
<statuses>
  <item>
    <name>item</name>
    <status>ok</status>
  </item>
  <item>
    <name>old</name>
    <status>broken</status>
    <reason>no such table: main.gone</reason>
  </item>
</statuses>
"#;
    assert_eq!(folder.read("b.xml"), statuses);

    let ran = folder.run(&["catalog", DB, "--status-out", "b.xml", "--format", "json"]);
    assert_eq!(ran.done().lines().count(), 2);
    assert_eq!(parsed(&folder.read("b.xml"))[1]["status"], "broken");
    assert_eq!(folder.names(), ["a.JSON", "b.xml", "shop.db"]);
}

#[test]
fn a_name_stays_text_in_xml_whatever_it_holds() {
    let folder = Folder::new();
    for name in ["</name>&é\r", "\u{1}"] {
        folder
            .run(&["put", DB, &format!("create table [{name}] (a)")])
            .done();
    }
    folder.run(&["catalog", DB, "--out", "a.xml"]).done();
    let xml = folder.read("a.xml");
    for element in [
        "<name>&quot;&lt;/name&gt;&amp;é&#13;&quot;</name>",
        r#"<name encoding="base64">IgEi</name>"#,
    ] {
        assert!(xml.contains(element), "{xml}");
    }
}

#[test]
fn a_failure_leaves_an_older_file_as_it_was_and_no_other_behind() {
    let folder = shop();
    folder.write("a.json", "older");
    folder.write("folder.xml/inside", "");
    for (target, other, cause) in [
        ("sqlite:none.db", "b.json", "does not exist"),
        (
            "redis+unix:///nowhere/redis.sock",
            "b.json",
            "the type `redis` has nothing to list",
        ),
        (DB, "none/b.json", "cannot write none/b.json"),
        (DB, "folder.xml", "not a regular file"),
        (DB, "shop.db", "add --format"),
        (DB, "folder.xml/../a.json", "the same file"),
    ] {
        let ran = folder.run(&["catalog", target, "--out", "a.json", "--status-out", other]);
        ran.failed(2, cause);
        assert_eq!(folder.read("a.json"), "older");
        assert_eq!(folder.names(), ["a.json", "folder.xml", "shop.db"]);
    }
}

#[cfg(unix)]
#[test]
fn the_file_that_stdout_is_appended_to_is_not_replaced() {
    let folder = shop();
    folder.write("log", "older");
    for out in ["/dev/stdout", "-"] {
        let line = format!("\"$0\" catalog sqlite:shop.db --format json --out {out} >> log");
        let ran = Ran::of(folder.program("sh").args(["-c", &line, TOLLGATE]));
        ran.failed(2, "own output");
        assert_eq!(folder.read("log"), "older");
        assert_eq!(folder.names(), ["log", "shop.db"]);
    }
}

#[test]
fn each_schema_is_a_line_and_a_wrong_name_hides_no_other() {
    let ran = shop().run(&["schema", DB, "none", "item", "main.item"]);
    ran.failed(1, "no such table: none");
    let schemas: Vec<_> = ran.text().lines().map(parsed).collect();
    let titles: Vec<_> = schemas.iter().map(|schema| &schema["title"]).collect();
    assert_eq!(titles, ["item", "main.item"]);
    assert_eq!(
        schemas[0]["properties"]["id"]["type"],
        json!(["integer", "null"])
    );
}
