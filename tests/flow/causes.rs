//! A flow waits for the server's fault and stops at the statement's. It sets no record aside for either.

use tollgate::flow::State;
use tollgate::sqlite::rusqlite;
use tollgate_test_support::eventually;
use tollgate_test_support::mysql::MySqlServer;
use tollgate_test_support::postgres::PostgresServer;
use tollgate_test_support::process::free_port;
use tollgate_test_support::redis::{RedisServer, Twemproxy};

use crate::rig::{FAILED, FROM, Rig, TO, csv, ids, until};

fn to(resource: &str, what: &str, args: &str) -> String {
    format!(r#"to = {{ resource = "{resource}", what = "{what}", args = [{args}] }}"#)
}

/// With one attempt, a record that is wrongly in doubt is set aside at once.
#[track_caller]
fn assert_ends(rig: &Rig, to: &str, words: &str) {
    rig.flow(&[
        FROM,
        to,
        FAILED,
        "attempts = 1",
        r#"outage_timeout = "300ms""#,
    ]);
    let ran = rig.go();
    ran.failed(1, words);
    assert_eq!(
        ran.stderr.contains("outage_timeout"),
        words == "outage_timeout",
        "{}",
        ran.stderr
    );
    assert_eq!(
        (rig.files("inbox").len(), rig.rejected().len()),
        (1, 0),
        "{to}"
    );
}

#[test]
fn sql_that_no_record_can_mend_stops_the_flow_and_a_passing_fault_is_waited_for() {
    let (postgres, mysql) = (PostgresServer::start(), MySqlServer::start());
    let rig = (Rig::new().with("pg", &postgres.url())).with("my", &mysql.url());
    rig.flow(&[FROM, TO]).drop_in("a.csv", csv(1..=2, &[]));
    postgres.sql(
        "create table item (id int, price int); create view totals as select distinct * from item;
         create table spills (like item);
         create function spill() returns trigger language plpgsql set temp_file_limit = 0
             set work_mem = 64 as
             $$ begin perform count(*) from generate_series(1, 100000); return new; end $$;
         create trigger spill before insert on spills for each row execute function spill()",
    );
    for statement in [
        "create table item (id int, price int)",
        "create table locked (id int, price int)",
        "create trigger locked before insert on locked for each row
             signal sqlstate 'HY000' set mysql_errno = 1015, message_text = 'cannot lock'",
        "create table audited (id int, price int)",
        "create trigger audit after insert on audited for each row insert into item (gone) values (1)",
    ] {
        rig.run(&["put", "my", statement]).done();
    }
    rig.sql("create table audited (id integer, price integer)");
    rig.sql("create trigger audit after insert on audited begin insert into item (gone) values (1); end");

    let id = r#""{id}""#;
    for (to, words) in [
        (to("pg", "insert into totals values ($1)", id), "55000"),
        (to("pg", "spills", ""), "53400"),
        (to("pg", "insert into item (gone) values ($1)", id), "gone"),
        (
            to("pg", "insert into item values ($1, $2)", id),
            "takes 2 arguments",
        ),
        (to("my", "locked", ""), "outage_timeout"),
        (to("my", "audited", ""), "gone"),
        (to("my", "insert into item values (?)", id), "1136"),
        (to("my", "insert into item values (?, ?)", id), "2 `?`"),
        (to("orders", "audited", ""), "gone"),
        (
            to("orders", "insert into item values (gone($1), 1)", id),
            "no such function",
        ),
        (
            to("orders", "insert into item values ($1, $2)", id),
            "takes 2 arguments",
        ),
    ] {
        assert_ends(&rig, &to, words);
    }

    // SQLite has the same code for a value that a function refuses.
    let parses = to(
        "orders",
        "insert into item values ($1, json(replace($1, 2, 'x')))",
        id,
    );
    rig.flow(&[FROM, &parses, FAILED])
        .counts(&[], [2, 1, 1])
        .failed(1, "malformed JSON");
    assert_eq!(rig.ids(), [1]);
}

#[tokio::test]
async fn a_locked_sqlite_database_is_waited_for() {
    let rig = Rig::new();
    let url = format!("sqlite:{}", rig.path("shop.db").display());
    let rig = rig.with(
        "hasty",
        &format!("{url}'\non_connect = ['pragma busy_timeout = 1'] #"),
    );
    rig.drop_in("a.csv", csv(1..=1, &[]));
    let to = to("hasty", "item", "");
    rig.flow(&[
        FROM,
        &to,
        FAILED,
        "attempts = 1",
        r#"delivery = "at-least-once""#,
    ]);
    let holder = rusqlite::Connection::open(rig.path("shop.db")).unwrap();
    holder.execute_batch("begin immediate").unwrap();
    let (broker, flow) = rig.open().await;
    let running = flow.start(&broker, ());
    until(&running, State::Waiting).await;
    drop(holder);
    running.wait().await.unwrap();
    assert_eq!((rig.ids(), rig.rejected().len()), (vec![1], 0));
}

#[tokio::test]
async fn a_cluster_that_is_down_is_waited_for_and_a_wrong_command_stops_the_flow() {
    let server = RedisServer::builder().config(&format!(
        "cluster-enabled yes\ncluster-port {}",
        free_port()
    ));
    let server = server
        .user("app", "secret", "~jobs ~text ~list +@all")
        .start();
    let rig = Rig::new().with("cache", &(server.url() + "?user=app&password=secret"));
    let from = FROM.replace(" }", r#", format = "csv" }"#);
    rig.drop_in("a.csv", csv(1..=2, &[]));
    rig.flow(&[
        &from,
        &to("cache", "RPUSH jobs", ""),
        FAILED,
        "attempts = 1",
    ]);
    let (broker, flow) = rig.open().await;
    let running = flow.start(&broker, ());
    until(&running, State::Waiting).await;
    server.cli(&["CLUSTER", "ADDSLOTSRANGE", "0", "16383"]);
    let is_up = async || {
        server
            .cli(&["CLUSTER", "INFO"])
            .contains("cluster_state:ok")
    };
    eventually("the cluster is up", is_up).await;
    running.wait().await.unwrap();
    assert_eq!(
        (&*server.cli(&["LLEN", "jobs"]), rig.rejected().len()),
        ("2", 0)
    );

    rig.drop_in("b.csv", csv(1..=2, &[]));
    server.cli(&["SET", "text", "no list"]);
    for (what, words) in [
        ("RPUSH text", "WRONGTYPE"),
        ("RPUSH theirs", "NOPERM"),
        ("HSET list", "wrong number of arguments"),
        ("SMOVE jobs list", "CROSSSLOT"),
    ] {
        assert_ends(&rig, &to("cache", what, ""), words);
    }
}

#[test]
fn a_list_behind_a_proxy_with_several_servers_is_delivered_once() {
    let servers = [RedisServer::start(), RedisServer::start()];
    let proxy = Twemproxy::start(&[&servers[0], &servers[1]]);
    let rig = Rig::new().with("cache", &proxy.url());
    // Of these lists, some hash to another server than their held items' names do.
    for id in 1..=4 {
        let from = format!(r#"from = {{ resource = "cache", what = "jobs{id}" }}"#);
        rig.flow(&[&from, TO]);
        let (push, item) = (format!("RPUSH jobs{id}"), format!(r#"{{"id":{id}}}"#));
        rig.run(&["put", "cache", &push, "--arg", &item]).done();
        rig.counts(&[], [1, 1, 0]).done();
    }
    assert_eq!(rig.ids(), ids(1..=4));
    assert_eq!(
        servers.each_ref().map(|server| server.cli(&["DBSIZE"])),
        ["0", "0"]
    );
}
