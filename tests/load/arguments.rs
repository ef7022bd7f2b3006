//! `--arg` and `--args-from`.

use tollgate_test_support::redis::RedisServer;

use crate::command::{Load, SQLITE, load};

const PUSH: &str = "--put --args-from args --concurrency 1";

/// What has been pushed onto `seen` since the last look.
fn seen(server: &RedisServer) -> String {
    let seen = server.cli(&["lrange", "seen", "0", "-1"]);
    server.cli(&["del", "seen"]);
    seen.replace('\n', "|")
}

#[tokio::test]
async fn each_arg_is_one_value_of_every_request() {
    let server = RedisServer::start();
    let words = [&server.url(), "rpush seen", "--arg", "a b", "--arg", "-1"];
    load(&words, "--put --requests 2").await.exits(0);
    assert_eq!(seen(&server), "a b|-1|a b|-1");
}

#[tokio::test]
async fn the_file_is_cycled_and_each_run_begins_at_its_top() {
    let server = RedisServer::start();
    let load = Load::new().file("args", "[1]\n[2]\n[3]\n");
    let flags = format!("{PUSH} --requests 4 --compare");
    load.run(&[&server.url(), "rpush seen"], &flags)
        .await
        .exits(0);
    assert_eq!(seen(&server), "1|2|3|1|1|2|3|1");
}

#[tokio::test]
async fn a_warm_up_is_not_counted_and_its_arguments_are_not_used_again() {
    let server = RedisServer::start();
    let args: String = (0..1000).map(|n| format!("[{n}]\n")).collect();
    let load = Load::new().file("args", args);
    let flags = format!("{PUSH} --requests 5 --warmup 1s --hold 10ms --json");
    let ended = load.run(&[&server.url(), "rpush seen"], &flags).await;
    let [run] = ended.exits(0).runs();
    assert_eq!(run["requests"], 5);
    let seen: Vec<usize> = seen(&server)
        .split('|')
        .map(|n| n.parse().unwrap())
        .collect();
    assert!(
        seen.len() > 5 && seen.iter().copied().eq(0..seen.len()),
        "{seen:?}"
    );
}

#[tokio::test]
async fn a_file_gives_the_same_requests_however_it_was_saved() {
    let server = RedisServer::start();
    for file in [
        "[7,\"é\"]\n[8,\"b\"]",
        "\u{feff}[7, \"é\"]\r\n[8, \"b\"]\r\n",
        "[7, \"é\"]\r[8, \"b\"]\r",
        "\n\n  [7, \"\\u00e9\"]  \n \t\n[8, \"b\"]\n\n",
        "[\n  7,\n  \"é\"\n]\n[\n  8,\n  \"b\"\n]\n",
    ] {
        let load = Load::new().file("args", file);
        let flags = format!("{PUSH} --requests 3");
        load.run(&[&server.url(), "rpush seen"], &flags)
            .await
            .exits(0);
        assert_eq!(seen(&server), "7|é|8|b|7|é", "{file:?}");
    }
}

#[tokio::test]
async fn a_bad_file_is_refused_with_its_line_before_anything_is_opened() {
    let deep = format!("[1]\n{}{}", "[".repeat(100_000), "]".repeat(100_000));
    let large = " ".repeat((64 << 20) + 1);
    let cases: [(&[u8], &str); 9] = [
        (b" \n", "it is empty"),
        (b"[1]\n\n{\"id\": 2}\n", "line 3: not an array"),
        (b"[1]\n[2,]\n", "line 2"),
        (b"[1],\n[2]\n", "line 1"),
        (b"[1]\n[2", "line 2"),
        (b"[1]\n[\"\xe9\"]", "line 2: it is not UTF-8"),
        (b"[[1],\n [2]]", "one array of 2 arrays"),
        (deep.as_bytes(), "line 2: arrays and objects are nested"),
        (large.as_bytes(), "larger than 64 MiB"),
    ];
    for (file, cause) in cases {
        let load = Load::new().file("args", file);
        let ended = load.run(&[SQLITE, "select ?1"], "--args-from args").await;
        ended.exits(2).tells("--args-from args: ").tells(cause);
        assert!(!load.folder().join("test.db").exists());
    }
}
