//! Copies, pipelines, long results and cancels.

use tokio::io::AsyncWriteExt;
use tollgate_test_support::eventually;

use crate::rig::{direct, sign_in, start, until_sessions};
use crate::wire::{bind, execute, message, parse, query, sync};

const SLEEPING: &str = "wait_event = 'PgSleep'";

#[tokio::test]
async fn copies_notices_and_portals_are_answered_as_by_the_server() {
    let (server, proxy) = start("--max 1").await;
    server.sql("create table t (a int)");
    let (data, done) = (
        |text: &str| message(b'd', &[text.as_bytes()]),
        message(b'c', &[]),
    );
    let copy = [parse("", "copy t from stdin"), execute("", &[]), sync()].concat();
    let next_row = message(b'E', &[b"\0", &1_u32.to_be_bytes()]);
    let abs = message(
        b'F',
        &[&1397_u32.to_be_bytes(), b"\0\0\0\x01\0\0\0\x02-7\0\0"],
    );
    let (mut ours, mut theirs) = (proxy.client().await, direct(&server, &[]).await);
    for request in [
        vec![
            query("copy t from stdin"),
            data("1\n2"),
            data("\n"),
            done.clone(),
        ],
        vec![
            query("copy t from stdin; copy t from stdin"),
            data("3\n"),
            done.clone(),
            done.clone(),
        ],
        vec![
            query("copy t from stdin"),
            data("wrong\n"),
            data("4\n"),
            done.clone(),
        ],
        vec![
            query("copy t from stdin"),
            message(b'f', &[b"never mind\0"]),
        ],
        vec![query("copy nothing from stdin"), data("5\n"), done.clone()],
        vec![copy.clone(), data("6\n"), done.clone(), sync()],
        vec![copy, data("wrong\n"), done, sync()],
        vec![query(
            "copy (select distinct a from t order by 1) to stdout",
        )],
        vec![query("do $$ begin raise notice 'hello'; end $$")],
        vec![
            parse("", "values (1), (2)"),
            bind("", &[]),
            next_row.clone(),
            next_row,
            sync(),
        ],
        vec![parse("", "selec"), query("select 'skipped'"), sync()],
        vec![abs],
    ] {
        assert_eq!(ours.ask(&request).await, theirs.ask(&request).await);
        proxy.until_pool("leased", 0).await;
    }
    // It comes last, since version 18 stays in a transaction after it.
    let unsynced = [parse("", "select 1"), execute("", &[]), query("select 2")];
    let answer = ours.ask(&unsynced).await;
    assert_eq!(answer, theirs.ask(&unsynced).await);
    proxy
        .until_pool("leased", answer.ends_with("Z T").into())
        .await;
    assert_eq!(proxy.pool().await["opened"], 1);
}

#[tokio::test]
async fn a_message_that_begins_no_request_does_not_keep_the_connection() {
    let (_server, proxy) = start("--max 1").await;
    let mut client = proxy.client().await;
    for tag in [b'H', b'c'] {
        for _ in 0..50 {
            client.sql("select").await;
        }
        client.send(&[message(tag, &[])]).await;
        proxy.until_pool("leased", 0).await;
    }
}

#[tokio::test]
async fn a_result_is_passed_on_no_faster_than_its_client_reads() {
    let (server, proxy) = start("--max 1").await;
    let mut client = proxy.client().await;
    client.send(&[query("select repeat('x', 100 * 1024 * 1024) union all select repeat('y', 1000) from generate_series(1, 20000)")]).await;
    until_sessions(&server, 1, "wait_event = 'ClientWrite'").await;
    let lines = client.until("Z").await;
    assert_eq!((lines.len(), lines[1].len()), (20_004, 2 + (100 << 20)));

    // So are answers that are no rows.
    let wide = format!(
        "select {}",
        ["1 as a_column_with_a_long_name"; 1500].join(", ")
    );
    client
        .send(&[
            parse("s", &wide),
            crate::wire::of_statement(b'D', "s").repeat(2000),
            sync(),
        ])
        .await;
    until_sessions(&server, 1, "wait_event = 'ClientWrite'").await;
    assert_eq!(client.until("Z").await.len(), 4002);
    if cfg!(target_os = "linux") {
        let status =
            std::fs::read_to_string(format!("/proc/{}/status", proxy.child.id().unwrap())).unwrap();
        let peak = status
            .lines()
            .find_map(|line| line.strip_prefix("VmHWM:"))
            .unwrap();
        assert!(
            peak.trim_end_matches("kB").trim().parse::<u32>().unwrap() < 80 << 10,
            "{peak}"
        );
    }
}

#[tokio::test]
async fn a_client_that_leaves_in_a_request_commits_nothing_and_frees_its_connection() {
    let (server, proxy) = start("--max 1").await;
    server.sql("create table t (a int)");
    let insert = [
        parse("", "insert into t values (1)"),
        execute("", &[]),
        message(b'H', &[]),
    ]
    .concat();
    let copy = [query("copy t from stdin"), message(b'd', &[b"1\n"])].concat();
    for (request, seen) in [
        (insert, "C"),
        (copy, "G"),
        (query("begin; insert into t values (1)"), "Z"),
    ] {
        let mut client = proxy.client().await;
        client.send(&[request]).await;
        client.until(seen).await;
        drop(client);
        assert_eq!(
            proxy.client().await.sql("select count(*) from t").await,
            "0"
        );
    }
    let mut client = proxy.client().await;
    client
        .send(&[query("insert into t select 1 from pg_sleep(60)")])
        .await;
    until_sessions(&server, 1, SLEEPING).await;
    drop(client);
    assert_eq!(
        proxy.client().await.sql("select count(*) from t").await,
        "0"
    );
    assert_eq!(server.connections(), 1);

    let mut polite = proxy.client().await;
    polite
        .send(&[
            query("insert into t select 2 from pg_sleep(0.1)"),
            message(b'X', &[]),
        ])
        .await;
    drop(polite);
    eventually("its last request has run", async || {
        server.sql("table t") == "2"
    })
    .await;
}

#[tokio::test]
async fn a_cancel_hits_its_own_clients_query_or_wait_and_no_other() {
    let (server, proxy) = start("--max 1").await;
    let (mut first, mut second) = (proxy.client().await, proxy.client().await);
    first.sql("select 1").await;
    second.send(&[query("select pg_sleep(60)")]).await;
    until_sessions(&server, 1, SLEEPING).await;
    first.cancel().await;
    first.send(&[query("select 1")]).await;
    proxy.until_pool("waiting", 1).await;
    first.cancel().await;
    assert_eq!(first.until("Z").await, ["E ERROR 57014", "Z I"]);
    let mut guess = tokio::net::TcpStream::connect(&proxy.address)
        .await
        .unwrap();
    guess
        .write_all(&message(0, &[&80_877_102_u32.to_be_bytes(), &[1; 8]])[1..])
        .await
        .unwrap();
    until_sessions(&server, 1, SLEEPING).await;
    second.cancel().await;
    assert_eq!(second.until("Z").await, ["T 1", "E ERROR 57014", "Z I"]);

    // Each of these comes about when its query ends, and the other client's begins.
    let cancels = async {
        for _ in 0..150 {
            first.send(&[query("select pg_sleep(0.002)")]).await;
            let cancel = first.cancel();
            let (_, lines) = tokio::join!(cancel, first.until("Z"));
            assert_eq!(lines.last().unwrap(), "Z I");
        }
    };
    let bystander = async {
        loop {
            second.sql("select pg_sleep(0.002)").await;
        }
    };
    tokio::select! {
        () = cancels => {}
        () = bystander => {}
    }
}

#[tokio::test]
async fn a_client_whose_requests_always_overlap_starves_nobody() {
    let (_server, proxy) = start("--max 1").await;
    let (mut greedy, mut other) = (proxy.client().await, proxy.client().await);
    greedy.send(&vec![query("select pg_sleep(0.01)"); 3]).await;
    greedy.until("Z").await;
    let goes_on = async {
        loop {
            greedy.sql("select pg_sleep(0.01)").await;
        }
    };
    tokio::select! {
        answer = other.sql("select 1") => assert_eq!(answer, "1"),
        () = goes_on => {}
    }
}

#[tokio::test]
async fn a_higher_priority_is_served_first_and_a_reader_by_the_replica() {
    let primary = tollgate_test_support::postgres::PostgresServer::start();
    let standby = primary.standby();
    let proxy = crate::rig::Proxy::start(
        &primary.url(),
        &format!("--max 1 --replica {}", standby.url()),
        "",
    )
    .await;
    primary.sql("create table served (id serial, who text)");
    let (mut holder, mut waiters) = (proxy.client().await, Vec::new());
    for priority in ["low", "normal", "high"] {
        let option = format!("-c tollgate.priority={priority}");
        waiters.push((
            priority,
            sign_in(&proxy.address, &[("options", &option)])
                .await
                .unwrap(),
        ));
    }
    holder.sql("begin").await;
    for (nth, (priority, client)) in (1..).zip(&mut waiters) {
        client
            .send(&[query(&format!(
                "insert into served (who) values ('{priority}')"
            ))])
            .await;
        proxy.until_pool("waiting", nth).await;
    }
    holder.sql("commit").await;
    waiters[0].1.until("Z").await;
    assert_eq!(
        primary.sql("select who from served order by id"),
        "high\nnormal\nlow"
    );

    holder.sql("set tollgate.read_only = on").await;
    eventually("the replica serves", async || {
        holder.sql("select pg_is_in_recovery()").await == "t"
    })
    .await;
    holder.sql("set tollgate.read_only = off").await;
    assert_eq!(holder.sql("select pg_is_in_recovery()").await, "f");
}

#[tokio::test]
async fn the_pool_counts_the_transactions_of_clients_and_not_the_questions_about_them() {
    let (_server, proxy) = start("--max 1").await;
    let count = async |result: &str| {
        let labels = format!(r#"type="postgres",pool="proxy",result="{result}""#);
        proxy
            .series(&format!("transactions_total{{{labels}}}"))
            .await
    };
    let fail = async |times: u64| {
        for _ in 0..3 {
            let mut client = proxy.client().await;
            client.sql("set app.x = 1").await;
            client.ask(&[query("select * from missing")]).await;
        }
        eventually("they are counted", async || count("error").await == times).await;
        count("ok").await
    };
    let before = fail(3).await;
    assert_eq!(fail(6).await, before + 3);
    assert!(proxy.metric("surveys_total").await >= 3);
}
