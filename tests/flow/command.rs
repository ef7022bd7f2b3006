//! `tollgate run`: its flags, its output and its signals.

use serde_json::{Value, json};
use tollgate_test_support::eventually;

use crate::folder::{Folder, Ran, interrupt};
use crate::rig::{FAILED, FROM, Rig, TO, csv, ids};

#[test]
fn json_gives_the_counts_in_all_and_for_each_flow() {
    let rig = Rig::new();
    rig.drop_in("a.csv", csv(1..=3, &[2]));
    rig.drop_in("b.tsv", "id\tprice\n4\t1\n");
    rig.flow(&[
        FROM,
        TO,
        FAILED,
        "[flows.tabs]",
        &FROM.replace("csv", "tsv"),
        TO,
    ]);
    let ran = rig.run(&["run", "--json"]);
    ran.failed(1, "`tollgate run import --replay`");
    let all: Value = serde_json::from_slice(&ran.stdout).unwrap();
    let counts = |of: &Value| json!([of["name"], of["read"], of["delivered"], of["failed"]]);
    assert_eq!(
        json!([
            counts(&all),
            counts(&all["flows"][0]),
            counts(&all["flows"][1])
        ]),
        json!([[null, 4, 3, 1], ["import", 3, 2, 1], ["tabs", 1, 1, 0]])
    );
    assert_eq!(all["flows"][0]["state"], "finished");
}

#[test]
fn only_the_named_flows_run_and_one_that_stops_leaves_the_others_alone() {
    let rig = Rig::new();
    rig.drop_in("a.csv", csv([1], &[1]));
    rig.drop_in("b.tsv", "id\n4\n");
    rig.flow(&[FROM, TO, "[flows.tabs]", &FROM.replace("csv", "tsv"), TO]);
    rig.counts(&["import"], [1, 0, 1])
        .failed(1, "a.csv, line 2");
    assert!(rig.ids().is_empty());
    rig.go().failed(1, "a.csv, line 2");
    assert_eq!(rig.ids(), [4]);
    (rig.run(&["run", "improt"]))
        .failed(2, "no flow is named `improt`; the flows are import, tabs");
    Folder::new()
        .run(&["run"])
        .failed(2, "there is no tollgate.toml here");
}

#[test]
fn an_empty_source_fails_only_a_run_that_expects_data() {
    let rig = Rig::new();
    rig.flow(&[FROM, TO]).counts(&[], [0, 0, 0]).done();
    rig.run(&["run", "--expect-data"]).failed(1, "nothing came");
    rig.drop_in("a.csv", csv([1], &[]));
    rig.counts(&["--expect-data"], [1, 1, 0]).done();
}

#[test]
fn a_dry_run_shows_the_first_records_and_changes_nothing() {
    let rig = Rig::new();
    rig.drop_in("0.csv", "id\n");
    rig.drop_in("a.csv", csv(1..=50, &[]));
    rig.flow(&[FROM, &TO.replace(" }", r#", fields = ["id"] }"#), FAILED]);
    let before = rig.names();
    let shown = rig.run(&["run", "--dry-run"]).done();
    assert_eq!(
        shown,
        String::from_iter((1..=10).map(|id| format!("{{\"id\":\"{id}\"}}\n")))
    );
    assert_eq!(
        (rig.names(), rig.files("inbox").len(), rig.ids()),
        (before, 2, vec![])
    );
}

#[cfg(unix)]
#[tokio::test]
async fn ctrl_c_finishes_the_batch_and_the_next_run_goes_on_from_there() {
    let rig = Rig::new();
    rig.drop_in("a.csv", csv(1..=20_000, &[]));
    let to = r#"to = { resource = "spool", what = "out/", format = "jsonl" }"#;
    let child = rig
        .flow(&[FROM, to, "batch = 3", "batch_time = '1h'"])
        .command(&["run", "--json"]);
    let child = { child }.spawn().unwrap();
    eventually("the first batch", async || rig.files("spool/out").len() > 1).await;
    interrupt(&child);
    let summary: Value = serde_json::from_str(&Ran::after(child).done()).unwrap();
    let delivered = summary["delivered"].as_u64().unwrap();
    assert!(
        delivered.is_multiple_of(3) && summary["stopped"] == true,
        "{summary}"
    );
    assert_eq!(rig.contents("spool/out").lines().count() as u64, delivered);

    let rest = 20_000 - delivered;
    rig.flow(&[FROM, TO]).counts(&[], [rest, rest, 0]).done();
    assert_eq!(rig.ids(), ids(delivered as i64 + 1..=20_000));
}
