use tollgate_test_support::postgres::{DATABASE, PASSWORD, PostgresServer, USER};
use tollgate_test_support::redis::RedisServer;
use tollgate_test_support::{Relay, eventually};

use crate::folder::{Folder, Ran, signal};

#[test]
fn postgres_takes_back_what_it_printed() {
    let (server, folder) = (PostgresServer::start(), Folder::new());
    server.sql(
        r#"create table a (i int8, n numeric, f float8, t text, b bytea, z timestamptz, j jsonb,
             l numeric[], o bool);
           create table b (like a);
           insert into a values
             (9007199254740993, 12345678901234567890.123456789, 0.1, E' é\n', '\x00ff',
              '2024-02-29 12:00:00.000001+02', '{"a": [1.10, "x"]}', '{1.50,NULL}', true),
             (null, 'NaN', '-Infinity', '', '', 'infinity', '"text"', '{}', null)"#,
    );
    let url = server.url();
    let printed = folder.run(&["get", &url, "select * from a"]).done();
    let start = r#"{"i":9007199254740993,"n":"12345678901234567890.123456789","f":0.1,"#;
    assert!(printed.starts_with(start), "{printed}");
    let put = folder.feed(&["put", &url, "b", "--from", "-"], printed);
    put.failed(0, "2 rows affected");
    let text_of = |table| server.sql(&format!("select r::text from {table} r order by 1"));
    assert_eq!(text_of("b"), text_of("a"));
}

#[test]
fn postgres_converts_csv_and_arguments_and_refuses_a_file_whole() {
    let (server, folder) = (PostgresServer::start(), Folder::new());
    server.sql("create table item (id int primary key, price numeric check (price > 0), day date)");
    let url = server.url();
    let put = |file: &str| {
        folder.write("a.csv", file);
        folder.run(&["put", &url, "item", "--from", "a.csv", "--key", "id"])
    };
    put("id;price;day\n1;1.50;2024-01-31\n2;9;\n").done();
    put("ID,Price\n2,2.50\n").done();
    put("id,price\n3,1\n\n4,cheap\n").failed(1, "a.csv, line 4");
    put("id,price\n3,1\n\n4,-1\n").failed(1, "a.csv, line 4: ");
    let late: String = (10..1000)
        .map(|id| format!("{id},{}\n", 1 - id / 500))
        .collect();
    folder.write("a.csv", format!("id,price\n{}{late}", "\n".repeat(5000)));
    let batched = folder.run(&["put", &url, "item", "--from", "a.csv"]);
    batched.failed(1, "a.csv, line 5492: ");
    assert_eq!(
        server.sql("table item order by 1"),
        "1|1.50|2024-01-31\n2|2.50|"
    );
    let query = "select price, day from item where id = $1";
    let row = folder.run(&["get", &url, query, "--arg", "1"]).done();
    assert_eq!(row, "{\"price\":\"1.50\",\"day\":\"2024-01-31\"}\n");
}

#[test]
fn check_tells_a_sound_postgres_from_a_wrong_password_and_a_stopped_server() {
    let (mut server, folder) = (PostgresServer::start(), Folder::new());
    let url = format!("postgres://{USER}@127.0.0.1:{}/{DATABASE}", server.port());
    let settings = format!("[resources.orders]\nurl = '{url}'\npassword_env = 'ORDERS_PASSWORD'");
    folder.write("tollgate.toml", settings);
    let mut check = folder.command(&["check", "-vv"]);
    Ran::of(&mut check).failed(2, "`ORDERS_PASSWORD` is not set");

    let wrong = Ran::of(check.env("ORDERS_PASSWORD", "marker"));
    wrong.failed(1, "password authentication failed");
    assert!(!wrong.stderr.contains("marker"));

    let row = Ran::of(check.env("ORDERS_PASSWORD", PASSWORD)).done();
    assert!(row.starts_with(r#"{"name":"orders","type":"postgres","version":"PostgreSQL "#));
    assert!(row.contains(r#""encrypted":false,"verified":false"#));
    let direct = folder.run(&["check", "-vv", &server.url()]);
    assert!(!(direct.done() + &direct.stderr).contains(PASSWORD));

    server.stop();
    Ran::of(&mut check).failed(1, "refused");
    (folder.run(&["get", &server.url(), "select 1"])).failed(1, "refused");
}

#[tokio::test]
async fn ctrl_c_and_sigterm_cancel_the_query_on_postgres() {
    let (server, folder) = (PostgresServer::start(), Folder::new());
    let sleepers = "select count(*) from pg_stat_activity where wait_event = 'PgSleep'";
    for (name, status, says) in [("INT", 130, "interrupted"), ("TERM", 143, "terminated")] {
        for verb in ["get", "put"] {
            let mut command = folder.command(&[verb, &server.url(), "select pg_sleep(600)"]);
            let child = command.spawn().unwrap();
            eventually("the query runs", async || server.sql(sleepers) == "1").await;
            signal(&child, name);
            Ran::after(child).failed(status, says);
            eventually("the query is gone", async || server.sql(sleepers) == "0").await;
        }
    }
}

#[test]
fn redis_takes_and_gives_bytes_as_they_are_whatever_the_file_is_called() {
    let (server, folder) = (RedisServer::start(), Folder::new());
    let url = server.url();
    let mut random = fastrand::Rng::with_seed(7);
    for length in [0, 300_000] {
        let bytes: Vec<_> = (0..length).map(|_| random.u8(..)).collect();
        folder.write("a.json", &bytes);
        let put = ["put", &url, "SET", "--arg", "a key", "--from", "a.json"];
        assert_eq!(folder.run(&put).done(), "OK");
        assert_eq!(server.cli(&["STRLEN", "a key"]), length.to_string());
        let get = folder.run(&["get", &url, "GET", "--arg", "a key"]);
        assert!(get.stdout == bytes && get.stderr.is_empty());
    }
}

#[test]
fn redis_gives_lists_as_records_and_says_when_a_value_is_missing() {
    let (server, folder) = (RedisServer::start(), Folder::new());
    let url = server.url();
    folder.run(&["put", &url, "RPUSH jobs a b"]).done();
    let jobs = folder.run(&["get", &url, "LRANGE jobs 0 -1"]).done();
    assert_eq!(jobs, "{\"value\":\"a\"}\n{\"value\":\"b\"}\n");
    let missing = folder.run(&["get", &url, "GET none"]);
    assert_eq!((&*missing.done(), &*missing.stderr), ("", "(nil)\n"));
    folder
        .run(&["get", &url, "GET jobs"])
        .failed(1, "WRONGTYPE");
}

#[test]
fn check_reads_the_password_of_redis_from_beside_the_settings() {
    let server = RedisServer::builder().password(" marker ").start();
    let folder = Folder::new();
    let url = server.url();
    let settings = format!("[resources.cache]\nurl = '{url}'\npassword_file = 'cache.txt'");
    folder.write("etc/a.toml", settings);
    let check = ["check", "--config", "etc/a.toml"];
    folder.run(&check).failed(2, "etc/cache.txt");
    folder.write("etc/cache.txt", " marker \r\n");
    let row = folder.run(&check).done();
    assert!(row.starts_with(r#"{"name":"cache","type":"redis","version":"Redis "#));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_command_opens_only_what_it_uses_and_stays_within_its_budget() {
    let (server, folder) = (RedisServer::start(), Folder::new());
    let relay = Relay::start(server.port()).await;
    let url = format!("redis://127.0.0.1:{}", relay.port());
    let resources: String = (0..8)
        .map(|nth| format!("[resources.r{nth}]\nurl = '{url}'\n"))
        .collect();

    let kept = "[types.redis]\nmin = 4\nreserved = 3\n";
    folder.write("tollgate.toml", format!("{kept}{resources}"));
    folder.run(&["put", "r0", "SET a 1"]).done();
    assert_eq!(folder.run(&["get", &url, "GET a"]).done(), "1");
    folder.run(&["check", "r0"]).done();
    assert_eq!(relay.accepted(), 3);

    let budget = "[budgets.one]\nmax = 1\n[defaults]\nbudget = 'one'\n";
    let only_one = RedisServer::builder().config("maxclients 1").start();
    let resources = resources.replace(&url, &only_one.url());
    folder.write("tollgate.toml", format!("{budget}{resources}"));
    assert_eq!(folder.run(&["check"]).done().lines().count(), 8);
}

#[test]
fn metadata_that_has_no_place_is_refused_rather_than_dropped() {
    let (postgres, redis) = (PostgresServer::start(), RedisServer::start());
    let (postgres_url, redis_url, folder) = (postgres.url(), redis.url(), Folder::new());
    for (url, what) in [
        (&*postgres_url, "select 1"),
        (crate::folder::DB, "select 1"),
        (&redis_url, "PING"),
    ] {
        for verb in ["get", "put"] {
            folder
                .run(&[verb, url, what, "--meta", "a=b"])
                .failed(1, "takes no metadata");
        }
    }
}
