//! `tollgate resource` and `tollgate token`.

use std::fs::{self, File};

use tollgate_test_support::redis::RedisServer;

use crate::server::{Server, tollgate};

/// Runs a line whose words are split at `|`, with the file `stdin`. Gives stdout and then stderr.
async fn run(server: &Server, line: &str, status: i32) -> String {
    let mut command = tollgate(&server.folder, line.split('|'));
    command
        .env("TOLLGATE_SERVER", &server.address)
        .stdin(File::open(server.path("stdin")).unwrap());
    let output = command.output().await.unwrap();
    assert_eq!(output.status.code(), Some(status), "{line}: {output:?}");
    String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
}

#[tokio::test]
async fn every_registry_action_works_from_a_terminal() {
    let (redis, server) = (
        RedisServer::builder().password("12345").start(),
        Server::start("").await,
    );
    fs::write(server.path("stdin"), "12345\n").unwrap();
    fs::write(server.path("a.csv"), "id,name\n9007199254740993,bolt\n").unwrap();
    fs::write(
        server.path("a.toml"),
        "[resources.more]\nurl = 'sqlite:more.db'",
    )
    .unwrap();
    let cache = format!(
        "resource|add|cache|redis://127.0.0.1:{}|--password-stdin|--enable",
        redis.port()
    );
    for (line, status, words) in [
        (
            "resource|add|db|sqlite::memory:|max=2|shared_with=[\"ann\"]",
            0,
            r#""state":"disabled""#,
        ),
        ("resource|get|db|select 1", 1, "`db` is disabled"),
        ("resource|test|db", 0, "SQLite"),
        ("resource|enable|db", 0, r#""state":"enabled""#),
        (
            "resource|change|db|max=|idle_timeout=5m",
            0,
            r#""idle_timeout":"5m""#,
        ),
        ("resource|change|db|maxx=1", 2, "did you mean `max`?"),
        (
            "resource|put|db|create table t (id integer primary key, name text)",
            0,
            "0 rows",
        ),
        (
            "resource|put|db|t|--from|a.csv|--key|id",
            0,
            "1 row affected",
        ),
        (
            "resource|put|db|t|--from|a.csv",
            1,
            "db: a.csv, line 2: UNIQUE constraint failed: t.id\n  code: 1555",
        ),
        (
            "resource|get|db|select id from t where name = $1|--arg|bolt",
            0,
            r#"{"id":9007199254740993}"#,
        ),
        ("resource|get|db|select 1.5 as x", 0, r#"{"x":1.5}"#),
        ("resource|suspend|db", 0, r#""health":"suspended""#),
        ("resource|resume|db", 0, r#""health":"healthy""#),
        ("resource|reset|db", 0, r#""name":"db""#),
        (&cache, 0, r#""has_password":true"#),
        ("resource|put|cache|set|--arg|a&b|--from|a.csv", 0, "OK"),
        (
            "resource|get|cache|get a&b",
            0,
            "id,name\n9007199254740993,bolt\n",
        ),
        ("resource|swap|db|cache", 0, r#""type":"redis""#),
        ("resource|rename|cache|eu.shop", 0, r#""name":"eu.shop""#),
        ("resource|disable|eu.shop", 0, r#""state":"disabled""#),
        ("resource|show|eu.shop", 0, r#""url":"sqlite::memory:""#),
        ("resource|import|a.toml", 0, r#""added":["more"]"#),
        ("resource|export", 0, "[resources.\"eu.shop\"]"),
        ("resource|delete|more", 0, "deleted"),
        ("resource|show|more", 2, "no resource is named"),
        ("resource|get|sqlite::memory:|select 1", 2, "never a URL"),
        ("resource|list", 0, "}\n{"),
        ("token|create|ann", 0, "tg_"),
        ("token|list", 0, r#""user":"ann""#),
        ("token|revoke|2", 0, "revoked"),
        ("token|audit|--limit|1", 0, "revoke token"),
    ] {
        let said = run(&server, line, status).await;
        assert!(
            said.contains(words) && !said.contains("12345\""),
            "{line}: no `{words}` in {said}"
        );
    }
}

#[tokio::test]
async fn a_file_s_options_leave_a_served_table_s_text_alone() {
    let server = Server::start("").await;
    fs::write(server.path("stdin"), "").unwrap();
    fs::write(server.path("a.csv"), "pos;v\n1.200;1.200\n").unwrap();
    for line in [
        "resource|add|db|sqlite::memory:|--enable",
        "resource|put|db|create table t (pos text, v integer)",
        "resource|put|db|t|--from|a.csv|--decimal|,",
    ] {
        run(&server, line, 0).await;
    }
    let rows = run(&server, "resource|get|db|select * from t", 0).await;
    assert_eq!(rows, "{\"pos\":\"1.200\",\"v\":1200}\n");
}
