//! What follows a client, what keeps it on its connection, and what no other client sees.

use tollgate_test_support::eventually;
use tollgate_test_support::postgres::PostgresServer;

use crate::rig::{Proxy, direct, sign_in, start, until_sessions};
use crate::wire::{execute, of_statement, parse, query, sync};

const STATE: &str = "select coalesce(current_setting('app.tenant', true), ''), current_setting('search_path'), \
    current_setting('default_transaction_read_only'), current_setting('work_mem'), current_user, session_user";

#[tokio::test]
async fn settings_follow_their_client_and_reach_no_other_under_any_reset_setting() {
    let server = PostgresServer::start();
    server.sql("create role clerk; create function tune() returns text language sql as $$ select set_config('work_mem', '9MB', false) $$");
    for settings in [
        "",
        "[defaults]\nreset = 'dirty'",
        "[defaults]\nreset = 'always'",
        "[defaults]\non_connect = ['analyze pg_am']",
    ] {
        let proxy = Proxy::start(&server.url(), "--max 1", settings).await;
        let (mut ours, mut theirs, mut other) = (
            proxy.client().await,
            direct(&server, &[]).await,
            proxy.client().await,
        );
        let clean = theirs.sql(STATE).await;
        for change in [
            vec![query("set app.tenant = 'a b'")],
            vec![
                parse("", "select set_config($1, $2, false)"),
                execute("", &["app.tenant", "é"]),
                sync(),
            ],
            vec![query("begin; set app.tenant = 'taken back'; rollback")],
            vec![query(
                "set search_path = \"A b\", public; set timezone = 'Asia/Tokyo'",
            )],
            vec![query("select tune()")],
            vec![query(
                "set session characteristics as transaction read only",
            )],
            vec![query("set role clerk")],
            vec![query("set session authorization clerk")],
            vec![query("reset all")],
            vec![query("discard all")],
        ] {
            assert_eq!(ours.ask(&change).await, theirs.ask(&change).await);
            assert_eq!(
                other.ask(&[query("select")]).await,
                "T 0, D, C SELECT 1, Z I"
            );
            assert_eq!(other.sql(STATE).await, clean, "{settings}");
            assert_eq!(
                ours.ask(&[query(STATE)]).await,
                theirs.ask(&[query(STATE)]).await,
                "{settings}"
            );
        }
    }
}

#[tokio::test]
async fn start_up_parameters_are_judged_by_the_server_and_outlast_a_reset() {
    let (server, proxy) = start("--max 1").await;
    let given = [
        ("client_encoding", "LATIN1"),
        ("application_name", "shop"),
        ("options", "-c app.tenant=7 -c work_mem=2MB"),
    ];
    let (mut ours, mut theirs) = (
        sign_in(&proxy.address, &given).await.unwrap(),
        direct(&server, &given).await,
    );
    assert_eq!(ours.welcome, theirs.welcome);
    for sql in [
        "",
        "reset all",
        "set work_mem = '3MB'",
        "set work_mem to default",
        "begin; reset all; set app.tenant = 8",
        "commit",
        "discard all",
        "set app.tenant = 9; reset app.tenant; show app.tenant; reset all -- é\n; show work_mem",
        "set work_mem = '3MB'",
        "reset work_mem; select 1 / 0",
    ] {
        for sql in [sql, STATE, "select chr(233)"] {
            assert_eq!(
                ours.ask(&[query(sql)]).await,
                theirs.ask(&[query(sql)]).await,
                "{sql}"
            );
        }
    }
    let renamed = [given[0], ("application_name", "till"), given[2]];
    assert_eq!(
        sign_in(&proxy.address, &renamed).await.unwrap().welcome,
        direct(&server, &renamed).await.welcome
    );
    for (option, code) in [
        ("-c work_mem=much", "22023"),
        ("-c nothing=1", "42704"),
        ("-c tollgate.priority=top", "22023"),
        ("-x", "42601"),
    ] {
        let error = sign_in(&proxy.address, &[("options", option)])
            .await
            .err()
            .unwrap();
        assert!(error.starts_with(&format!("E FATAL {code}")), "{error}");
    }
    assert_eq!(
        proxy.client().await.sql(STATE).await,
        direct(&server, &[]).await.sql(STATE).await
    );
}

#[tokio::test]
async fn what_cannot_follow_keeps_the_connection_for_as_long_as_it_lasts() {
    let (server, proxy) = start("--max 1 --wait-timeout 200ms").await;
    server.sql(
        "create table t (a int);
        create function hidden() returns trigger language plpgsql as $$ begin perform pg_advisory_lock(1); return new; end $$;
        create trigger hidden before insert on t for each row execute function hidden()",
    );
    let (mut owner, mut other) = (proxy.client().await, proxy.client().await);
    for (cause, begin, shows, end) in [
        (
            "temporary",
            "create temp table mine as select 1",
            "table mine",
            "drop table mine",
        ),
        (
            "temporary",
            "create function pg_temp.f() returns int return 1",
            "select pg_temp.f()",
            "discard temp",
        ),
        (
            "cursor",
            "declare c cursor with hold for select 1",
            "fetch c",
            "close c",
        ),
        (
            "lock",
            "insert into t values (1)",
            "select count(*) from pg_locks where locktype = 'advisory'",
            "select pg_advisory_unlock(1)",
        ),
        (
            "session",
            "set tollgate.pool_mode = session",
            "select 1",
            "reset tollgate.pool_mode",
        ),
        (
            "listen",
            "listen news",
            "select count(*) from pg_listening_channels()",
            "unlisten news",
        ),
    ] {
        let pinned = format!("pinned{{cause=\"{cause}\"}}");
        owner.sql(begin).await;
        eventually(begin, async || proxy.metric(&pinned).await == 1).await;
        assert_eq!(
            other.ask(&[query("select 1")]).await,
            "E ERROR 53300, Z I",
            "{begin}"
        );
        assert!(
            other.said.contains("longest held") && other.said.contains("(app)"),
            "{}",
            other.said
        );
        assert_eq!(owner.sql(shows).await, "1");
        owner.sql(end).await;
        proxy.until_pool("leased", 0).await;
        assert_eq!(
            (other.sql("select 1").await, proxy.metric(&pinned).await),
            ("1".into(), 0)
        );
    }
    owner
        .sql("create temp table mine (); select pg_advisory_lock(2)")
        .await;
    drop(owner);
    eventually("its lock is gone", async || {
        server.sql("select pg_try_advisory_lock(2)") == "t"
    })
    .await;
    proxy.until_pool("idle", 1).await;
    assert_eq!(
        other.ask(&[query("table mine")]).await,
        "E ERROR 42P01, Z I"
    );
    assert_eq!(proxy.pool().await["opened"], 1);
}

#[tokio::test]
async fn a_custom_setting_from_a_function_stays_with_a_client_that_asks_to_keep_its_connection() {
    let (server, proxy) = start("--max 1").await;
    server.sql("create function enter() returns text language sql as $$ select set_config('app.hidden', 'mine', false) $$");
    let shown = "select coalesce(current_setting('app.hidden', true), '')";
    let keeping = Proxy::start(&server.url(), "--max 1 --pool-mode session", "").await;
    let asking = [("options", "-c tollgate.pool_mode=session")];
    for (proxy, more, kept) in [
        (&proxy, &[][..], ""),
        (&proxy, &asking, "mine"),
        (&keeping, &[], "mine"),
    ] {
        let (mut other, mut client) = (
            proxy.client().await,
            sign_in(&proxy.address, more).await.unwrap(),
        );
        client.sql("select enter()").await;
        match kept {
            "" => proxy.until_pool("leased", 0).await,
            _ => {
                eventually("it is pinned", async || {
                    proxy.metric("pinned{cause=\"session\"}").await == 1
                })
                .await
            }
        }
        assert_eq!(client.sql(shown).await, kept);
        drop(client);
        assert_eq!(other.sql(shown).await, "");
    }
}

#[tokio::test]
async fn a_statement_means_what_its_client_prepared_on_every_connection() {
    let (server, proxy) = start("--max 1").await;
    server.sql("create table t as select 1 as a");
    let (mut ann, mut bob) = (proxy.client().await, proxy.client().await);
    let date = "select ('2026-01-01'::timestamptz = '2026-01-01 00:00Z')::text";
    bob.sql("set timezone = 'Asia/Tokyo'").await;
    for (client, own) in [(&mut ann, "select 'ann'"), (&mut bob, "select 'bob'")] {
        let prepare = [
            parse("s", own),
            parse("date", date),
            parse("all", "table t"),
            parse("", own),
            sync(),
        ];
        assert_eq!(client.ask(&prepare).await, "1, 1, 1, 1, Z I");
    }
    let all = [
        execute("s", &[]),
        execute("date", &[]),
        execute("", &[]),
        sync(),
    ];
    let answer = |own, date| {
        format!("2, D {own}, C SELECT 1, 2, D {date}, C SELECT 1, 2, D {own}, C SELECT 1, Z I")
    };
    for _ in 0..2 {
        assert_eq!(ann.ask(&all).await, answer("ann", true));
        assert_eq!(bob.ask(&all).await, answer("bob", false));
    }
    let mut stranger = proxy.client().await;
    for name in ["", "s"] {
        assert_eq!(
            stranger.ask(&[execute(name, &[]), sync()]).await,
            "E ERROR 26000, Z I"
        );
    }
    assert_eq!(
        stranger
            .sql("select count(*) from pg_prepared_statements")
            .await,
        "0"
    );

    // The connection has lost the statement, and would now prepare it with other columns.
    server.sql("alter table t add b int");
    assert_eq!(
        ann.ask(&[execute("all", &[]), sync()]).await,
        "E ERROR 0A000, Z I"
    );
    let again = [
        of_statement(b'C', "all"),
        parse("all", "table t"),
        execute("all", &[]),
        sync(),
    ];
    assert_eq!(ann.ask(&again).await, "3, 1, 2, D 1|, C SELECT 1, Z I");

    ann.sql("select 1; prepare q (int) as select $1 + 1").await;
    assert_eq!(
        bob.ask(&[query("execute q (1)")]).await,
        "E ERROR 26000, Z I"
    );
    assert_eq!(ann.sql("execute q (1)").await, "2");
    assert_eq!(proxy.pool().await["opened"], 1);
}

#[tokio::test]
async fn a_busy_pool_asks_nothing_after_proven_statements_and_still_notices_a_new_trigger() {
    let (server, proxy) = start("--max 1").await;
    server.sql("create table t (id serial, a int)");
    let mut clients = [
        proxy.client().await,
        proxy.client().await,
        proxy.client().await,
    ];
    clients[0].sql("set app.tenant = 'first'").await;
    let mut round = async || {
        let work = async |(nth, client): (usize, &mut crate::wire::Wire)| {
            for value in 0..20 {
                client
                    .sql(&format!("insert into t (a) values ({value})"))
                    .await;
                let tenant = client.sql(&format!("select coalesce(current_setting('app.tenant', true), '') where {value} < 99")).await;
                assert_eq!(tenant, if nth == 0 { "first" } else { "" });
            }
        };
        let before = proxy.metric("surveys_total").await;
        futures_util::future::join_all(clients.iter_mut().enumerate().map(work)).await;
        proxy.metric("surveys_total").await - before
    };
    eventually("a round needs no question", async || round().await == 0).await;
    server.sql(
        "create function tune() returns trigger language plpgsql as $$ begin set work_mem = '9MB'; return new; end $$;
        create trigger tune before insert on t for each row execute function tune()",
    );
    eventually("it is asked again", async || round().await > 0).await;
    let mut other = proxy.client().await;
    assert_eq!(
        other.ask(&[query("select lastval()")]).await,
        "T 1, E ERROR 55000, Z I"
    );
    assert_eq!(other.sql("show work_mem").await, "4MB");
}

#[tokio::test]
async fn roles_and_awkward_settings_are_kept_as_a_session_of_its_own_keeps_them() {
    let (server, proxy) = start("--max 1").await;
    server.sql("create role clerk; create role boss superuser");
    let given = [(
        "options",
        "-c role=clerk -c search_path=given -c app.tenant=5",
    )];
    let run = |sql| [parse("", sql), execute("", &[])].concat();
    for requests in [
        vec![
            [
                run("discard all"),
                run(STATE),
                run("set search_path = other"),
                sync(),
            ]
            .concat(),
        ],
        vec![query("set role none")],
        vec![query(&format!(
            "set search_path = a; set local search_path to default; {STATE}"
        ))],
        vec![query("do $$ begin reset all; end $$")],
        vec![query(
            "select set_config('app.' || k, 'worked out', false) from lower('TENANT') k",
        )],
        vec![
            query("set role boss; set session_replication_role = replica"),
            query("show session_replication_role"),
        ],
        vec![
            query("set temp_buffers = '16MB'"),
            query("show temp_buffers"),
        ],
    ] {
        let (mut ours, mut theirs) = (
            sign_in(&proxy.address, &given).await.unwrap(),
            direct(&server, &given).await,
        );
        for request in requests.into_iter().chain([query(STATE)]) {
            let request = [request];
            let mut answers = Vec::new();
            for wire in [&mut ours, &mut theirs] {
                wire.send(&request).await;
                let mut lines = wire.until("Z").await;
                lines.retain(|line| !line.starts_with("S "));
                answers.push(lines);
            }
            assert_eq!(answers[0], answers[1]);
            let is_settled = async || {
                proxy.pool().await["leased"] == proxy.metric("pinned{cause=\"other\"}").await
            };
            eventually("it is settled", is_settled).await;
        }
    }
}

#[tokio::test]
async fn ordinary_habits_of_drivers_neither_keep_a_connection_nor_cost_one() {
    let (_server, proxy) = start("--max 1").await;
    let (mut client, mut other) = (proxy.client().await, proxy.client().await);
    let time = "select 'now'::timestamptz";
    client
        .send(&[
            parse("s", time),
            of_statement(b'D', "s"),
            crate::wire::message(b'H', &[]),
        ])
        .await;
    client.until("T").await;
    let first = other
        .ask(&[parse("s", time), execute("s", &[]), sync()])
        .await;
    assert_ne!(client.ask(&[execute("s", &[]), sync()]).await, first);

    for nth in 0..1100 {
        let user = format!("user.n{nth}");
        client
            .send(&[
                parse("", "select set_config('app.usr', $1, false)"),
                execute("", &[&user]),
            ])
            .await;
        client.send(&[crate::wire::message(b'H', &[])]).await;
        client.until("C").await;
    }
    client.ask(&[sync()]).await;
    other
        .sql("prepare z as select 1; create temp table t ()")
        .await;
    drop(other);
    assert_eq!(client.sql("show app.usr").await, "user.n1099");
    assert_eq!(proxy.pool().await["opened"], 1);
}

#[tokio::test]
async fn clients_outlive_a_restart_of_the_server_between_their_transactions() {
    let (mut server, proxy) = start("--max 2").await;
    let (mut idle, mut busy) = (proxy.client().await, proxy.client().await);
    idle.sql("set app.tenant = 'kept'").await;
    idle.ask(&[parse("s", "select current_setting('app.tenant')"), sync()])
        .await;
    busy.sql("begin").await;
    proxy.until_pool("leased", 1).await;
    server.restart();
    assert_eq!(busy.until("closed").await, ["E FATAL 57P01", "closed"]);
    until_sessions(&server, 0, "state <> 'idle'").await;
    assert_eq!(
        idle.ask(&[execute("s", &[]), sync()]).await,
        "2, D kept, C SELECT 1, Z I"
    );
}
