//! Every resource type. One test shares the servers, which are slow to start.

use std::fs;

use tollgate_test_support::Gallery;

use crate::command::{load, number};
use crate::faults::{TIMES, survived};

#[tokio::test]
async fn every_type_is_compared_without_a_trace_and_survives_a_cut() {
    let gallery = Gallery::start();
    let times = || (gallery.roots()).map(|root| fs::metadata(root).unwrap().modified().unwrap());
    let before = times();
    for (name, url) in gallery.urls() {
        let ended = load(
            &[&url],
            "--requests 12 --concurrency 2 --max 2 --compare --json",
        )
        .await;
        let [pooled, unpooled] = ended.exits(0).runs();
        assert_eq!(pooled["resources"][0]["type"], name);
        assert!(number(&pooled["connections_opened"]) <= 2.0, "{pooled}");
        assert!(
            number(&unpooled["connections_opened"]) >= 12.0,
            "{unpooled}"
        );
        assert_eq!(unpooled["errors"], 0, "{unpooled}");

        let cut = async || load(&[&url], &format!("--fault cut {TIMES}")).await;
        match name {
            "file" | "sqlite" => _ = cut().await.exits(2).tells("has no TCP address"),
            "ftp" => _ = cut().await.exits(2).tells("data connections"),
            "postgres" | "redis" => {}
            _ => {
                let (run, _) = survived(&cut().await);
                let peak = number(&run["peak_connections"]);
                assert!(number(&run["connections_opened"]) > peak, "{run}");
            }
        }
    }
    assert_eq!(gallery.mail(), [""; 0]);
    // A file that came and went would have changed its folder's time.
    assert_eq!(times(), before);
}
