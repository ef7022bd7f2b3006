//! Bad usage exits 2 and names the cause.

use std::net::TcpListener;

use crate::command::{Load, SQLITE, load};

#[tokio::test]
async fn a_bad_flag_is_refused_with_its_cause() {
    for (flags, cause) in [
        ("--concurrency 0", "1..=1000000"),
        ("--max 1000001", "1..=1000000"),
        ("--requests 0", "above 0"),
        ("--duration 0s", "above 0"),
        ("--duration 5", "with its unit"),
        ("--hold 2years", "at most 365 days"),
        ("--rate 0", "requests a second"),
        ("--rate NaN", "requests a second"),
        ("--min-rate inf", "requests a second"),
        ("--duration 1s --requests 5", "cannot be used with"),
        ("--sweep 8", "use --max for it"),
        ("--sweep 0..8", "from 1 to 1000000"),
        ("--sweep 8..2", "from the smaller size"),
        ("--sweep redis://:marker@127.0.0.1:0", "TARGET goes before"),
        ("--sweep --max 4", "cannot be used with '--max"),
        ("--sweep --compare", "cannot be used with '--compare"),
        ("--sweep --fault cut", "cannot be used with '--fault"),
        ("--sweep --fault-for 1s", "cannot be used with"),
        ("--fault drop", "cut, stall, slow"),
        ("--fault cut", "`sqlite` has no TCP address"),
        (
            "--fault cut --requests 5",
            "cannot be used with '--requests",
        ),
        ("--fault-for 1s", "--fault <KIND>"),
        (
            "--fault cut --fault-for 10s",
            "shorter than --duration (10s)",
        ),
        ("--fault cut --fault-delay 1s", "only for --fault slow"),
        ("--skew", "cannot be used with"),
        ("--skew=-1", "from 0 to 10"),
        ("--each what", "cannot be used with"),
        ("--html missing/a.html", "missing/a.html: No such file"),
        ("--html .", "Is a directory"),
        ("--put", "<WHAT>"),
        ("--arg 1", "<WHAT>"),
        ("what --arg 1 --args-from file", "cannot be used with"),
        (
            "what --args-from missing.jsonl",
            "missing.jsonl: No such file",
        ),
        ("--metrics-listen 9464", "HOST:PORT"),
        ("--metrics-listen redis://:marker@127.0.0.1:0", "HOST:PORT"),
        ("what --args-from redis://:marker@127.0.0.1:0", "not a URL"),
        ("what --args-from password=marker", "not a URL"),
    ] {
        let ended = load(&[SQLITE], flags).await;
        assert_eq!(ended.exits(2).tells(cause).hides("marker").stdout, "");
    }
}

#[tokio::test]
async fn a_bad_target_is_refused_without_its_password() {
    let settings = format!("[resources.orders]\nurl = '{SQLITE}'\nmin = 11");
    let load = Load::new().file("tollgate.toml", settings);
    for (words, cause) in [
        ("order", "did you mean `orders`"),
        ("orders", "`min` (11) is above `max` (10)"),
        ("postgress://app:marker@127.0.0.1:0/db", "postgress"),
        ("postgres://app:marker@x@127.0.0.1:0/db", "ambiguous"),
    ] {
        load.run(&[], words)
            .await
            .exits(2)
            .tells(cause)
            .hides("marker");
    }
}

#[tokio::test]
async fn a_taken_metrics_address_is_named() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    let ended = load(&["--metrics-listen", &address], "").await;
    ended.exits(2).tells(&address).tells("in use");
}
