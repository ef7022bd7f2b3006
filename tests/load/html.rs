//! `--html`.

use std::fs;

use tollgate_test_support::redis::RedisServer;

use crate::command::{Load, SQLITE};

fn page(load: &Load) -> String {
    fs::read_to_string(load.folder().join("a.html")).unwrap()
}

/// The points of the first line in the first plot of this name. Up is less.
fn line(page: &str, plot: &str) -> Vec<(f64, f64)> {
    let (_, plot) = page.split_once(&format!(r#"aria-label="{plot}""#)).unwrap();
    let (_, points) = plot
        .split_once("</svg>")
        .unwrap()
        .0
        .split_once(r#"points=""#)
        .unwrap();
    let points = points.split('"').next().unwrap().split_whitespace();
    let points = points.map(|point| point.split_once(',').unwrap());
    points
        .map(|(x, y)| (x.parse().unwrap(), y.parse().unwrap()))
        .collect()
}

#[tokio::test]
async fn the_plot_of_throughput_falls_to_nothing_in_the_fault_and_the_page_loads_nothing() {
    let (server, load) = (
        RedisServer::builder().password("marker").start(),
        Load::new(),
    );
    let url = format!("redis://:marker@127.0.0.1:{}", server.port());
    let flags = "--fault stall --duration 3s --concurrency 2 --hold 5ms --html a.html --json";
    let [run] = load.run(&[&url], flags).await.exits(0).runs();
    assert_eq!(run["errors"], 0);
    let page = page(&load);
    assert_eq!(page.matches("<svg").count(), 4);
    assert!(page.contains(r#"class="band fault""#) && page.contains("time to recover"));
    for foreign in [
        "marker", "//", "<script", "src=", "href=", "url(", "@import", "NaN",
    ] {
        assert!(!page.contains(foreign), "{foreign}");
    }

    let (zero, points) = (line(&page, "Errors")[0].1, line(&page, "Throughput"));
    assert!(points.is_sorted_by_key(|point| point.0));
    let middle = points
        .iter()
        .find(|point| point.0 >= points.last().unwrap().0 * 0.6);
    let (before, after) =
        points.split_at(points.iter().position(|one| Some(one) == middle).unwrap());
    assert_eq!(after[0].1, zero, "{points:?}");
    for side in [before, after] {
        assert!(side.iter().any(|point| point.1 < zero), "{points:?}");
    }
}

#[tokio::test]
async fn a_sweep_over_a_file_has_its_plots_each_runs_own_and_the_shares() {
    let resource = |name| format!("[resources.{name}]\nurl = '{SQLITE}'\n");
    let load = Load::new().file("a.toml", resource("orders") + &resource("cache"));
    let ended = load
        .run(
            &[],
            "--config a.toml --sweep 1..3 --requests 10 --html a.html",
        )
        .await;
    ended.exits(0).prints("In the size ");
    let page = page(&load);
    assert_eq!(line(&page, "Throughput by pool size").len(), 3);
    assert_eq!(line(&page, "Latency by pool size").len(), 3);
    assert_eq!(page.matches("<svg").count(), 2 + 3 * 4);
    assert_eq!(page.matches("<details open>").count(), 1);
    assert_eq!(page.matches(">orders</th><td>50.0%<").count(), 3);
}

#[tokio::test]
async fn markup_in_an_error_or_a_files_name_stays_text() {
    let load = Load::new().file("<i>.toml", format!("[resources.a]\nurl = '{SQLITE}'"));
    let words = [
        "--config",
        "<i>.toml",
        "--each",
        "select * from \"</pre><i>&\u{202e}\"",
    ];
    load.run(&words, "--requests 1 --html a.html")
        .await
        .exits(1);
    let page = page(&load);
    assert!(
        page.contains(r"&lt;/pre&gt;&lt;i&gt;&amp;\u{202e}"),
        "{page}"
    );
    assert!(page.contains("&lt;i&gt;.toml") && !page.contains("<i>"));
    assert!(page.contains("Gate missed: 1 request failed"));
}

#[tokio::test]
async fn only_a_finished_report_replaces_a_file_and_only_one_named_as_a_page() {
    let load = Load::new().file("a.html", "older").file("notes", "mine");
    let ended = load.run(&[], "--html notes").await;
    ended.exits(2).tells("only one named *.html is overwritten");
    assert_eq!(fs::read(load.folder().join("notes")).unwrap(), b"mine");

    for file in ["a.html", "b.html"] {
        let ended = load.run(&["sqlite:missing.db", "--html", file], "").await;
        ended.tells("missing.db");
    }
    assert_eq!(page(&load), "older");
    assert!(!load.folder().join("b.html").exists());

    load.run(&[], "--requests 5 --html a.html").await.exits(0);
    assert!(page(&load).starts_with("<!DOCTYPE html>") && page(&load).contains("Pooling gave"));
}

#[tokio::test]
async fn ctrl_c_before_the_measuring_still_writes_the_page() {
    let load = Load::new();
    let mut running = load.start(&[SQLITE], "--warmup 1m --rate 100 --html a.html");
    running.line("warming up: ").await;
    running.ctrl_c().await.exits(0);
    assert!(page(&load).contains("stopped before anything was measured"));
}
