//! Compressed files, workbooks, and cells that are read by their column's type.

use crate::packing::{gzip, workbook, zip};
use crate::rig::{FAILED, FROM, Rig, TO, csv, ids, until_delivered};

const GERMAN: &str = r#", decimal = ",", date_format = "DD/MM/YYYY" }"#;

#[test]
fn compressed_files_and_workbooks_are_read_beside_plain_ones() {
    let from = FROM.replace("*.csv", "*");
    for from in [from.replace(" }", GERMAN), from] {
        let rig = Rig::new();
        rig.drop_in("a.csv.gz", gzip(csv(1..=6000, &[])));
        rig.drop_in("b.xlsx", workbook(&[("May", "id|price\n6001|5")]));
        rig.drop_in("c.zip", zip(&[("c.csv", csv([6002], &[]))]));
        rig.drop_in("d.csv", csv([6003], &[]));
        rig.flow(&[&from, TO]).counts(&[], [6003, 6003, 0]);
        assert_eq!(rig.ids(), ids(1..=6003));
    }
}

#[test]
fn a_bad_checksum_is_found_before_any_row_is_delivered() {
    let (rig, mut file) = (Rig::new(), gzip(csv(1..=20_000, &[])));
    let checksum = file.len() - 8;
    file[checksum] ^= 1;
    rig.drop_in("a.csv", file);
    let ran = rig.flow(&[FROM, TO, "batch = 10"]).go();
    ran.failed(1, "it cannot be unpacked");
    assert!(rig.ids().is_empty());
}

#[test]
fn a_workbook_s_bad_row_is_replayed_with_its_numbers_as_they_were() {
    let rig = Rig::new();
    rig.sql("create table stock (typed real, written real)");
    let sheet = "typed|written\n1.234|'1.200";
    rig.drop_in("a.xlsx", workbook(&[("May", sheet)]));
    let (from, to) = (FROM.replace("csv", "xlsx"), TO.replace("item", "stock"));
    rig.flow(&[&from, &to, FAILED]).counts(&[], [1, 0, 1]);
    rig.counts(&["--replay"], [1, 0, 1]);
    rig.flow(&[&from.replace(" }", GERMAN), &to, FAILED]);
    rig.counts(&["--replay"], [1, 1, 0]);
    let stock = rig.run(&["get", "orders", "select * from stock"]).done();
    assert_eq!(stock, "{\"typed\":1.234,\"written\":1200.0}\n");
}

#[test]
fn a_replay_does_not_guess_at_a_number_that_its_file_left_in_doubt() {
    let rig = Rig::new();
    rig.sql("create table stock (a real, b real)");
    rig.drop_in("a.csv", "a,b\n\"1,5\",2\n2.5,3\n1.200,4.5\n");
    rig.flow(&[FROM, &TO.replace("item", "stock"), FAILED]);
    rig.counts(&[], [3, 2, 1])
        .failed(1, "may set off thousands");
    (rig.counts(&["--replay"], [1, 0, 1])).failed(1, "may set off thousands");
}

// The commands block this thread, and may wait for a lock that the flow holds.
#[tokio::test(flavor = "multi_thread")]
async fn options_go_by_the_type_that_a_column_has_when_its_file_arrives() {
    let rig = Rig::new();
    rig.sql("create table stock (pos integer)");
    let to = r#"to = { resource = "orders", what = "stock", rename = { line = "pos" } }"#;
    let waits = "exit_if_empty = false\nwait = '10ms'";
    rig.flow(&[&FROM.replace(" }", GERMAN), to, waits]);
    let stock = || rig.run(&["get", "orders", "select * from stock"]).done();
    let (broker, flow) = rig.open().await;
    let running = flow.start(&broker, ());
    rig.drop_in("a.csv", "line\n1.200\n");
    until_delivered(&running, 1).await;
    assert_eq!(stock(), "{\"pos\":1200}\n");
    rig.sql("drop table stock");
    rig.sql("create table stock (pos text)");
    rig.drop_in("b.csv", "line\n1.200\n");
    until_delivered(&running, 2).await;
    assert_eq!(stock(), "{\"pos\":\"1.200\"}\n");
}

#[test]
fn a_kept_file_s_rows_are_not_repeated_when_a_new_row_changes_how_they_read() {
    let rig = Rig::new();
    rig.sql("create table stock (v real)");
    let (from, to) = (FROM.replace("delete", "keep"), TO.replace("item", "stock"));
    rig.drop_in("a.csv", "v;\n1.200;\n3;\n");
    rig.flow(&[&from, &to, FAILED]).counts(&[], [2, 1, 1]);
    rig.drop_in("a.csv", "v;\n1.200;\n3;\n1,5;\n");
    rig.counts(&[], [1, 1, 0]);
}

#[test]
fn fields_match_names_as_a_table_does() {
    let rig = Rig::new();
    rig.sql("create table stock (id integer, updated_at text)");
    rig.drop_in("a.csv", "ID,Updated At,extra\n1,May,x\n");
    let to = "to = { resource = 'orders', what = 'stock', fields = ['id', 'updated_at?'] }";
    rig.flow(&[FROM, to]).counts(&[], [1, 1, 0]);
    let stock = rig.run(&["get", "orders", "select * from stock"]).done();
    assert_eq!(stock, "{\"id\":1,\"updated_at\":\"May\"}\n");
}
