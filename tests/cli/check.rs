use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use crate::folder::{Folder, Ran};

const MEMORY: &str = "url = 'sqlite::memory:'";

fn names(ran: &Ran) -> Vec<String> {
    let name = |line| {
        let row: serde_json::Value = serde_json::from_str(line).unwrap();
        assert_eq!(row["type"], "sqlite");
        assert!(row["version"].as_str().unwrap().starts_with("SQLite 3."));
        assert_eq!(row["transactions"], "local");
        assert!(row["ping_ms"].is_number());
        row["name"].as_str().unwrap().to_owned()
    };
    ran.text().lines().map(name).collect()
}

#[test]
fn every_resource_is_reported_in_the_order_of_the_file() {
    let folder = Folder::new();
    let settings = format!("[resources.b]\n{MEMORY}\n[resources.a]\n{MEMORY}");
    folder.write("tollgate.toml", settings);
    let ran = folder.run(&["check"]);
    ran.done();
    assert_eq!(ran.stderr, "");
    assert_eq!(names(&ran), ["b", "a"]);
    assert_eq!(names(&folder.run(&["check", "a"])), ["a"]);
}

#[test]
fn a_resource_that_fails_hides_no_other() {
    let folder = Folder::new();
    let settings = format!(
        "[resources.unset]\nurl_env = 'TOLLGATE_TEST_UNSET'\n\
         [resources.sound]\n{MEMORY}\n\
         [resources.small]\n{MEMORY}\nmin = 11\n"
    );
    folder.write("tollgate.toml", settings);
    let ran = folder.run(&["check"]);
    assert_eq!(names(&ran), ["sound"]);
    ran.failed(
        2,
        "line 2: unset: the environment variable `TOLLGATE_TEST_UNSET` is not set",
    );
    ran.failed(2, "line 7: small: `min` (11) is above `max` (10)");
    ran.failed(2, "2 of 3 resources failed");
    folder.run(&["get", "sound", "select 1"]).done();
}

#[test]
fn a_url_comes_from_its_variable_and_is_never_shown() {
    let folder = Folder::new();
    folder.write("other.toml", "[resources.shop]\nurl_env = 'SHOP_URL'");
    let mut check = folder.command(&["check", "--config", "other.toml"]);
    let ran = Ran::of(check.env("SHOP_URL", "sqlite::memory:\n"));
    assert_eq!(names(&ran), ["shop"]);
    for (url, cause) in [
        ("", "must begin with its type"),
        (
            "postgers://app:marker@127.0.0.1/db",
            "did you mean `postgres`?",
        ),
        ("postgres://app:mar/marker@127.0.0.1/db", "ambiguous"),
    ] {
        let ran = Ran::of(check.env("SHOP_URL", url));
        ran.failed(2, cause);
        ran.failed(2, "other.toml, line 2: ");
        assert!(!ran.stderr.contains("marker"));
    }
}

#[test]
fn without_settings_there_is_nothing_to_check() {
    let folder = Folder::new();
    folder.run(&["check"]).failed(2, "no tollgate.toml here");
    folder.write("tollgate.toml", "");
    folder.run(&["check"]).failed(0, "has no [resources.NAME]");
}

#[test]
fn minimums_that_only_together_exceed_their_budget_are_reported() {
    let folder = Folder::new();
    let settings = format!(
        "[budgets.db]\nmax = 3\n[defaults]\nbudget = 'db'\nmin = 2\n\
         [resources.a]\n{MEMORY}\n[resources.b]\n{MEMORY}"
    );
    folder.write("tollgate.toml", settings);
    let ran = folder.run(&["check"]);
    assert_eq!(names(&ran), ["a"]);
    ran.failed(2, "line 2: b: the budget `db` is too small");
}

#[test]
fn a_server_outside_the_supported_versions_passes_with_a_warning() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("redis://{}", listener.local_addr().unwrap());
    let old_redis = std::thread::spawn(move || {
        let (socket, _) = listener.accept().unwrap();
        for line in BufReader::new(&socket).lines().map_while(Result::ok) {
            let answer = match line.as_str() {
                "PING" => "+PONG\r\n",
                "CLIENT" => ":1\r\n",
                "INFO" => "$29\r\nredis_version:5.0.7\r\nrun_id:1\r\n",
                _ => "",
            };
            (&socket).write_all(answer.as_bytes()).unwrap();
        }
    });
    let ran = Folder::new().run(&["check", &url]);
    assert!(
        ran.done()
            .contains(r#""version":"Redis 5.0.7","transactions":"none""#)
    );
    ran.failed(0, "warning: redis://127.0.0.1");
    ran.failed(
        0,
        "Redis 5.0.7 is outside the supported versions: Redis 6.2 to 8",
    );
    old_redis.join().unwrap();
}

#[test]
fn the_log_has_each_resource_added_once() {
    let folder = Folder::new();
    folder.write("tollgate.toml", format!("[resources.a]\n{MEMORY}"));
    let ran = folder.run(&["check", "-v"]);
    ran.done();
    assert_eq!(ran.stderr.matches("added").count(), 1, "{}", ran.stderr);
}
