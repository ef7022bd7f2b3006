use tollgate_test_support::mysql::MySqlServer;
use tollgate_test_support::postgres::PostgresServer;

use crate::folder::{DB, Folder};

const TABLE: &str = "id integer, name text, note text";

#[test]
fn a_file_as_people_save_it_gives_the_rows_of_a_clean_one() {
    let rows = "{\"id\":1,\"name\":\"Größe\",\"note\":\"a, \\\"b\\\"\"}\n\
                {\"id\":2,\"name\":\"nut\",\"note\":null}\n";
    let clean = "id,name,note\n1,Größe,\"a, \"\"b\"\"\"\n2,nut,\n";
    let separated = |by: &str| {
        clean
            .replace(", ", "\0")
            .replace(',', by)
            .replace('\0', ", ")
    };
    let folder = Folder::with_table(TABLE);
    for file in [
        clean.to_owned(),
        clean.trim_end().to_owned(),
        clean.replace('\n', "\r\n"),
        clean.replace('\n', "\r"),
        clean.replace('\n', ",,\n"),
        clean.replace('\n', "\n\n  \n,,\n"),
        clean.replace("id,name", "ID,Name"),
        format!("\u{feff}{clean}"),
        format!("\n,,\n{clean}"),
        format!("\"\",\"\"\n{clean}"),
        format!("```csv\n{clean}```\n"),
        format!("Parts\n\n{clean}"),
        format!("Parts,,\nMay,,\n{clean}"),
        format!("sep=:\r\n{}", separated(":")),
        separated(";"),
        separated("\t"),
        separated("|"),
        separated(" , ").replace('\n', " \n"),
        "note,,name,id\n\"a, \"\"b\"\"\",,Größe,1\n,,nut,2".to_owned(),
        "\"id\",\"name\",\"note\"\n\"1\",\"Größe\",\"a, \"\"b\"\"\"\n\"2\",\"nut\",\"\"".to_owned(),
    ] {
        folder.put("items.csv", &file).done();
        assert_eq!(folder.take_items(), rows, "{file:?}");
    }
}

#[test]
fn quotes_keep_spaces_and_line_breaks_and_tell_empty_text_from_null() {
    let folder = Folder::with_table(TABLE);
    let file = "id,name,note\n1,\" a\r\n\nb \",\"\"\n,5\" nail,007";
    folder.put("items.csv", file).done();
    let rows = "{\"id\":1,\"name\":\" a\\r\\n\\nb \",\"note\":\"\"}\n\
                {\"id\":null,\"name\":\"5\\\" nail\",\"note\":\"007\"}\n";
    assert_eq!(folder.items(), rows);
}

#[test]
fn random_cells_survive_across_many_reads() {
    let mut random = fastrand::Rng::with_seed(7);
    let mut cell = |longest| {
        let letters = ['a', 'é', '字', '"', ',', ';', ' ', '\t', '\r', '\n'];
        let length = random.usize(..longest);
        let text = (0..length).map(|_| letters[random.usize(..letters.len())]);
        text.collect::<String>()
    };
    let (mut file, mut rows) = (String::from("id,name,note\r\n"), String::new());
    for id in 0..3000 {
        let cells = [cell(8), cell(if id % 100 == 0 { 20_000 } else { 40 })];
        let [name, note] = cells.each_ref().map(|cell| cell.replace('"', "\"\""));
        file += &format!("{id},\"{name}\",\"{note}\"\r\n");
        let [name, note] = cells.map(serde_json::Value::String);
        rows += &format!("{{\"id\":{id},\"name\":{name},\"note\":{note}}}\n");
    }
    let folder = Folder::with_table(TABLE);
    folder.put("items.csv", file).done();
    assert!(folder.items() == rows);
}

#[test]
fn a_file_that_cannot_be_read_one_way_names_the_line_and_the_cause() {
    let folder = Folder::with_table(TABLE);
    let wide = format!("id\n1{}", ",".repeat(40_000));
    for (file, cause) in [
        (&b""[..], "line 1: the input is empty"),
        (
            b"id,name\n1,a\n2,\"b\n3,c\n",
            "line 3: a quote is left open",
        ),
        (b"id,name\n1,\"a\"\"", "line 2: a quote is left open"),
        (b"id,name\n1,\"a\"b\"\n", "line 2: a quote is left open, or"),
        (b"id,name\r1,a\r2\r", "line 3: the row ends after column 1"),
        (b"id,name\n1,a\n2,b,c\n", "line 3: column 3 has a value"),
        (
            b"id,name\r\n1,a\r\n2,\xe9\r\n",
            "line 3: the text is not UTF-8; set --encoding",
        ),
        (b"id,name\n1,\"a\nb\"\n\nx,c\n", "line 5, column `id`"),
        (b"Parts\nMay\nid,name\n1,a\n", "set --header to 3"),
        (b"Parts\nid;name\n1;a\n", "set --header to 2"),
        (b"id,name,id\n1,a,2\n", "line 1: two columns are named `id`"),
        (b"id;name,note\n", "line 1: both ',' and ';' could separate"),
        (
            b"```csv\nid\n1\n```\n2",
            "line 5: text follows the code fence",
        ),
        (wide.as_bytes(), "line 2: the row has more than 32768 cells"),
    ] {
        folder.put("items.csv", file).failed(1, cause);
    }
    assert_eq!(folder.items(), "");
}

#[test]
fn the_flags_settle_what_a_file_leaves_open() {
    let folder = Folder::with_table("id integer, name text, price real, day date");
    folder.write("a.csv", b"1:Gr\xf6\xdfe:1,234:3.4.26\r\n2:NA:NA:NA\r\n");
    let put = |flags: &str| {
        let put = ["put", DB, "item", "--from", "a.csv"].into_iter();
        folder.run(&put.chain(flags.split_whitespace()).collect::<Vec<_>>())
    };
    let mut flags = String::from("--header id,name,price,day --delimiter :");
    for (flag, value) in [
        ("--encoding", "latin1"),
        ("--decimal", ","),
        ("--date-format", "DD.MM.YY"),
        ("--null", "NA"),
    ] {
        put(&flags).failed(1, &format!("set {flag}"));
        flags += &format!(" {flag} {value}");
    }
    put(&flags).done();
    let rows = "{\"id\":1,\"name\":\"Größe\",\"price\":1.234,\"day\":\"2026-04-03\"}\n\
                {\"id\":2,\"name\":null,\"price\":null,\"day\":null}\n";
    assert_eq!(folder.items(), rows);
    put("--decimal x").failed(2, "--decimal must be");
    put("--format json --null NA").failed(2, "--null applies only to CSV");
    put("--format bytes --null NA").failed(2, "--null is for records");
}

/// Asserts that a local spelling is stored only with its flag.
fn assert_spellings_need_their_flags(url: &str, price: &str) {
    let folder = Folder::new();
    let create = format!("create table item (id int, price {price}, day date)");
    folder.run(&["put", url, &create]).done();
    let put = |row: &str, flags: &[&str]| {
        folder.write("a.csv", format!(" ID ;Price;DAY\n{row}\n"));
        folder.run(&[&["put", url, "item", "--from", "a.csv"], flags].concat())
    };
    for (row, advice) in [
        ("1;1,234;", "set --decimal"),
        ("1;1.234;", "set --decimal"),
        ("N/A;1;", "set --null"),
        ("1;1;03/04/2026", "set --date-format"),
        ("1;1;3.4.26", "set --date-format"),
        ("1;1;03 04 2026", "set --date-format"),
        ("1;1;Fri 03/04/2026", "set --date-format"),
        ("1;1;14:00 03-04-2026", "set --date-format"),
    ] {
        let ran = put(row, &[]);
        ran.failed(1, "a.csv, line 2");
        ran.failed(1, advice);
    }
    let flags = ["--decimal", ",", "--date-format", "DD/MM/YYYY"];
    put("1.000;1.234,5;03/04/2026", &flags).done();
    let stored = "select id from item where price = '1234.5' and day = '2026-04-03'";
    assert_eq!(folder.run(&["get", url, stored]).done(), "{\"id\":1000}\n");
    folder.run(&["put", url, "drop table item"]).done();
}

#[test]
fn sqlite_guesses_no_number_or_date() {
    assert_spellings_need_their_flags(DB, "real");
}

#[test]
fn postgres_guesses_no_number_or_date() {
    let server = PostgresServer::start();
    for price in ["numeric", "money"] {
        assert_spellings_need_their_flags(&server.url(), price);
    }
}

#[test]
fn mysql_guesses_no_number_or_date() {
    let server = MySqlServer::start();
    assert_spellings_need_their_flags(&server.url(), "decimal(8,2)");
}

#[test]
fn a_spreadsheet_s_count_of_days_is_not_stored_as_a_date() {
    let folder = Folder::with_table("day date");
    folder
        .put("a.csv", "day\n46085\n")
        .failed(1, "a spreadsheet's count of days");
    folder.put("a.csv", "day\n1772582400\n").done();
    assert_eq!(folder.items(), "{\"day\":1772582400}\n");
}
