//! `--script`, beside pgbench itself where that has an answer.

use std::process::Command;

use serde_json::{Value, json};
use tollgate::config::Config;
use tollgate_test_support::mysql::MySqlServer;
use tollgate_test_support::postgres::{PostgresServer, client};
use tollgate_test_support::redis::RedisServer;

use crate::command::{Load, SQLITE, number};

/// All that it prints.
fn pgbench(load: &Load, words: &[&str]) -> String {
    let output = Command::new(client("pgbench"))
        .args(words)
        .current_dir(load.folder())
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
}

fn with_built_in_scripts() -> Load {
    let names = ["tpcb-like", "simple-update", "select-only"];
    names.iter().fold(Load::new(), |load, name| {
        let script = pgbench(&load, &["--show-script", name]);
        load.file(name, script)
    })
}

async fn rows(url: &str, statements: &[&'static str]) -> Value {
    let broker = Config::default().base_builder().start().await.unwrap();
    let mut last = Vec::new();
    for statement in statements {
        last = broker
            .put(url, *statement)
            .await
            .unwrap()
            .records()
            .await
            .unwrap();
    }
    broker
        .shutdown(tollgate_test_support::PATIENCE)
        .await
        .unwrap();
    last.iter().map(|row| json!(row.values())).collect()
}

fn sqlite_of(load: &Load) -> String {
    let path = load.folder().join("test.db").display().to_string();
    format!(
        "sqlite:{}?mode=rwc",
        path.replace('%', "%25")
            .replace('?', "%3F")
            .replace('#', "%23")
    )
}

#[tokio::test]
async fn pgbench_s_own_scripts_run_unchanged_on_each_sql_type_and_the_balances_add_up() {
    let (load, postgres, mysql) = (
        with_built_in_scripts(),
        PostgresServer::start(),
        MySqlServer::start(),
    );
    for url in [postgres.url(), mysql.url(), sqlite_of(&load)] {
        rows(&url, &[
            "create table pgbench_branches (bid int primary key, bbalance int)",
            "create table pgbench_tellers (tid int primary key, tbalance int)",
            "create table pgbench_accounts (aid int primary key, abalance int)",
            "create table pgbench_history (tid int, bid int, aid int, delta int, mtime timestamp)",
            "create table digit (n int)",
            "insert into digit values (0), (1), (2), (3), (4), (5), (6), (7), (8), (9)",
            "insert into pgbench_branches values (1, 0)",
            "insert into pgbench_tellers select n + 1, 0 from digit",
            "insert into pgbench_accounts select 1 + a.n + 10 * b.n + 100 * c.n + 1000 * d.n + 10000 * e.n, 0 \
             from digit a, digit b, digit c, digit d, digit e",
        ]).await;
        let mut transfers = 0.0;
        for protocol in ["auto", "prepared", "simple"] {
            let flags = format!(
                "--script tpcb-like@3 select-only simple-update@0 --define scale=1 --requests 200 \
                 --concurrency 8 --max 4 --seed 1 --protocol {protocol} --json"
            );
            let [run] = load.run(&[&url], &flags).await.exits(0).runs();
            let [tpcb, select, never] =
                [0, 1, 2].map(|nth| number(&run["scripts"][nth]["requests"]));
            assert!(
                tpcb + select == 200.0 && (20.0..90.0).contains(&select) && never == 0.0,
                "{run}"
            );
            let statements = run["scripts"][0]["statements"].as_array().unwrap();
            assert!(
                statements.len() == 7
                    && statements
                        .iter()
                        .all(|one| one["requests"] == json!(tpcb as u64)),
                "{run}"
            );
            assert_eq!(statements[1]["name"], "UPDATE pgbench_accounts SET");
            assert!(number(&run["connections_opened"]) <= 4.0, "{run}");
            transfers += tpcb;
        }
        let sums = "select count(*) from pgbench_history having sum(delta) <> 0 \
                    and sum(delta) = (select sum(abalance) from pgbench_accounts) \
                    and sum(delta) = (select sum(tbalance) from pgbench_tellers) \
                    and sum(delta) = (select sum(bbalance) from pgbench_branches)";
        assert_eq!(
            rows(&url, &[sums]).await,
            json!([[transfers as u64]]),
            "{url}"
        );
    }
}

const EXPRESSIONS: &[&str] = &[
    "1 + 2 * 3 - 4 / 3 % 2",
    "-7 / 2 + -7 % 4",
    "7 / 2.0 + .5e1",
    "- - 3 - -:seven",
    "1 | 6 & 3 # 8 << 1 + 1",
    "~5 + 1",
    "-16 >> 2",
    "-9223372036854775808 % -1",
    "3000000000 * :seven",
    "1 < 2 AND NOT 2.5 >= 3 or null",
    "null and false",
    "1 = 1.0 IS NOT FALSE",
    "(1 + null) ISNULL",
    "1 <> 2 and 1 != 1 notnull",
    "CASE WHEN 0 THEN 1 / 0 WHEN 0.5 THEN :half ELSE 3 END",
    "case when null then 1 end",
    "abs(-3) + abs(-2.5) + int(2.5) + int(3.5) + double(1)",
    "greatest(1, 9, 3) + least(2.5, 4)",
    "int(1000 * (exp(1) + ln(2) + sqrt(2) + pi() + pow(2, 10) + mod(54, 32)))",
    "hash(10, 5432)",
    "hash_murmur2(-1, :seven)",
    "hash_fnv1a(10, 5432)",
    "hash(1) = hash(1, :default_seed)",
    "random(5, 5) + random_zipfian(2, 2, 1.5) + random_gaussian(1, 1, 2) + random_exponential(3, 3, 1)",
    "permute(4, 1) + :client_id + :scale",
];

const STATEMENTS: &str = r#"
/* it's; a /* nested */ comment */ insert into seen(text) values (':seven ''; :unset'), -- it's :seven
  (E'\':seven;'), ($x$ :seven;'$x$), (:seven::text), ((array[1,2,3])[1:2]::text), ('12:30:seven');
insert into :table(text) select x from generate_series(1, :seven) x order by :one desc limit :one + 1;
\set n -3
\set whole pow(7, 1)
insert into seen(text) values (:whole / 2);
insert into seen(text) values (10 - :n), (pg_typeof(:n)), (pg_typeof(:half)), (cast(1.55 as numeric(3, :one)))
\if :seven > 7
  insert into seen(text) values ('no');
\elif :seven = 7
  \IF false
    insert into seen(text) values ('no');
  \else
    select 20 as a, 'bolt' as b \gset got_
  \endif
\else
  insert into seen(text) values ('no');
\endif
select 1 as c \; select x as d from generate_series(1, 3) x \; select 1 as c where false \aset
\set sum :got_a + \
   :c + :d
\setshell echoed echo :sum
\sleep :one us
insert into seen(text) values (:echoed), (':got_b') \; insert into seen(text) values (txid_current_if_assigned() is not null)
"#;

#[tokio::test]
async fn a_script_stores_what_it_stores_under_pgbench() {
    let server = PostgresServer::start();
    rows(&server.url(), &["create table seen (id serial, text text)"]).await;
    let sets = EXPRESSIONS
        .iter()
        .map(|one| format!("\\set x {one}\ninsert into seen(text) values (:x);\n"));
    let script = format!(
        "\\set half 1 / 2.0\n{}{STATEMENTS}",
        String::from_iter(sets)
    );
    let windows = format!("\u{feff}{}", script.replace('\n', "\r\n"));
    let load = Load::new()
        .file("a.sql", script)
        .file("windows.sql", windows);
    let seen = || {
        server.sql("with gone as (delete from seen returning *) select text from gone order by id")
    };
    pgbench(
        &load,
        &[
            "-n",
            "-t1",
            "-fa.sql",
            "-Dseven=7",
            "-Done=1",
            "-Dtable=seen",
            &server.url(),
        ],
    );
    let expected = seen();
    assert_eq!(expected.lines().count(), EXPRESSIONS.len() + 16);
    for flags in ["a.sql --protocol simple", "a.sql", "windows.sql"] {
        let flags = format!(
            "--requests 1 --concurrency 1 --define seven=7 --define one=1 --define table=seen --script {flags}"
        );
        load.run(&[&server.url()], &flags).await.exits(0);
        assert_eq!(seen(), expected, "{flags}");
    }
}

#[tokio::test]
async fn text_from_a_server_stays_text_in_each_statement_that_it_gets_into() {
    const TEXT: &str = r#"a'); drop table t; -- \' "$(b)" `c`"#;
    let script = "select text from source \\gset\ninsert into t values (:text);\ninsert into t values (':text');\n\
                  \\setshell length printf %s :text | wc -c\ninsert into t values (:length);";
    let load = Load::new().file("a.sql", script);
    let (postgres, mysql, broker) = (
        PostgresServer::start(),
        MySqlServer::start(),
        Config::default().base_builder().start().await.unwrap(),
    );
    for url in [postgres.url(), mysql.url(), sqlite_of(&load)] {
        rows(
            &url,
            &[
                "create table source (text text)",
                "create table t (text text)",
            ],
        )
        .await;
        let row = tollgate::Record::new().with("text", TEXT);
        broker
            .put(&url, tollgate::Request::new("source").body(vec![row]))
            .await
            .unwrap();
        for protocol in ["auto", "simple"] {
            load.run(
                &[&url],
                &format!("--script a.sql --requests 1 --protocol {protocol}"),
            )
            .await
            .exits(0);
        }
        let counts = rows(
            &url,
            &["select text, count(*) from t group by text order by text"],
        )
        .await;
        assert_eq!(
            counts,
            json!([[TEXT.len().to_string(), 2], [TEXT, 4]]),
            "{url}"
        );
    }
}

#[tokio::test]
async fn redis_takes_a_command_on_each_line() {
    let server = RedisServer::start();
    server.cli(&["set", "name", "a \"b\"\n; c"]);
    let script = "# A comment, that's all\n\\set id random(1, 1)\nGET name \\gset\nINCR total \\gset new_\nMULTI\n\
                  HSET user::id name :value seen \"by :client_id\";\nINCRBY sum :new_value\nEXEC\n";
    let load = Load::new()
        .file("a", script)
        .file("b", "\\set n 2\nINCRBY twos :n");
    let flags = "--script a --requests 10 --concurrency 1 --json";
    let [run] = load.run(&[&server.url()], flags).await.exits(0).runs();
    assert_eq!(run["connections_opened"], 1);
    assert_eq!(
        server.cli(&["hmget", "user:1", "name", "seen"]),
        "a \"b\"\n; c\nby 0"
    );
    assert_eq!(server.cli(&["get", "sum"]), "55");
    let [run] = load
        .run(&[&server.url()], "--script b --requests 500 --json")
        .await
        .exits(0)
        .runs();
    assert!(number(&run["requests_shared"]) > 0.0, "{run}");
    assert_eq!(server.cli(&["get", "twos"]), "1000");
}

#[tokio::test]
async fn a_script_that_fails_or_does_not_commit_leaves_nothing_and_counts_as_failed() {
    let server = PostgresServer::start();
    let insert = "insert into t values (1)";
    let load = Load::new()
        .file(
            "error",
            format!("begin;\n{insert};\nselect 1 / 0;\ncommit;"),
        )
        .file(
            "savepoint",
            format!("begin transaction;\n/* done */ end transaction;\nsavepoint a;\n{insert};"),
        )
        .file("open", format!("begin;\n{insert};"))
        .file("group", format!("{insert} \\; select * from missing;"))
        .file(
            "pipeline",
            format!("\\startpipeline\n{insert};\nselect * from missing;\n\\endpipeline"),
        )
        .file("set", format!("begin;\n{insert};\n\\set x 1 / 0\ncommit;"))
        .file(
            "rows",
            format!("begin;\n{insert};\nselect 1 where 1 = 0 \\gset\ncommit;"),
        );
    for url in [server.url(), sqlite_of(&load)] {
        rows(&url, &["create table t (n int)"]).await;
        for (script, words) in [
            ("error", "division by zero"),
            (
                "open",
                "open, line 2: the script has ended inside its transaction",
            ),
            ("savepoint", "transaction"),
            ("group", "missing"),
            ("pipeline", "missing"),
            ("set", "set, line 3: division by zero"),
            ("rows", r"rows, line 3: \gset needs one row, and got 0"),
        ] {
            // There, it gives null.
            if script == "error" && url.starts_with("sqlite") {
                continue;
            }
            let ended = load
                .run(&[&url], &format!("--script {script} --requests 6 --max 2"))
                .await;
            ended.exits(1).prints(words).tells("6 requests failed");
            assert_eq!(
                rows(&url, &["select count(*) from t"]).await,
                json!([[0]]),
                "{script}"
            );
        }
    }
}

#[tokio::test]
async fn think_time_holds_the_connection_only_between_statements() {
    let script = "\\sleep 400 ms\nselect 'hunter2';\n\\sleep 50ms\nselect 2;\n\\sleep 400 ms";
    let load = Load::new().file("a", script);
    let ended = load
        .run(&[SQLITE], "--script a --requests 2 --max 1 --json")
        .await;
    let [run] = ended.exits(0).hides("hunter2").runs();
    let [hold, latency] = ["holding_ms", "latency_ms"].map(|key| number(&run[key]["p50"]));
    assert!(hold >= 50.0 && latency - hold >= 790.0, "{run}");
    let ended = load.run(&[SQLITE], "--script a --requests 1").await;
    ended.exits(0).prints(r"  3 \sleep").hides("hunter2");
}

#[tokio::test]
async fn a_fault_in_a_script_is_refused_with_its_line() {
    let (deep, long) = (
        format!("\\set x {}", "(".repeat(101)),
        format!("\\set x 1{}", "+1".repeat(100_000)),
    );
    let large = "select 1;".repeat(200_000);
    for (script, words) in [
        ("-- nothing", "it has no statement"),
        ("select 1;\nselect 'a;", "line 2: a quote is not closed"),
        ("select /* 1", "line 1: a comment is not closed"),
        (
            "\\set x :y\nselect 1",
            "line 1: nothing sets the variable y; give --define y=VALUE",
        ),
        (
            "\nselect * from t where id = :id",
            "line 2: nothing sets the variable id",
        ),
        ("\\set x y", "for a variable, write :y"),
        ("\\set x rand(1, 2)", "there is no function `rand`"),
        ("\\set x random(1)", "`random` cannot have 1 arguments"),
        ("\\set x (1", "`)` is missing at the end"),
        ("\\set x 1;", "`;` stands after the expression's end"),
        ("\\set x 99999999999999999999", "out of an integer's range"),
        ("\\sleep 1 min", "then us, ms or s"),
        ("\\if 1\nselect 1;", r"line 1: \if has no \endif"),
        (
            "\\if 1\n\\else\n\\elif 2",
            r"line 3: \elif stands after \else",
        ),
        ("\\gset", "it must follow a statement"),
        ("\\setrandom x 1 2", r"there is no \setrandom"),
        (&deep, "nested more than 100 deep"),
        (&long, "more than 1000 words"),
        (&large, "larger than 1 MiB"),
    ] {
        let ended = Load::new()
            .file("a.sql", script)
            .run(&[SQLITE], "--script a.sql")
            .await;
        ended.exits(2).tells("--script a.sql: ").tells(words);
    }
    let ended = Load::new()
        .file("a.sql", "select 1")
        .run(&["file:."], "--script a.sql")
        .await;
    ended.exits(2).tells("takes SQL or commands");
}

#[tokio::test]
async fn a_script_for_pgbench_s_prepared_protocol_has_its_types_inferred() {
    let server = PostgresServer::start();
    let table = r"create table t as select '7'::text as id, 'alice' as name, '\x00ff'::bytea as key, 0 as hits";
    rows(&server.url(), &[table]).await;
    let script = "\\set id 7\nselect key from t where id = :id and name = :who \\gset\nupdate t set hits = 1 where key = :key;";
    let load = Load::new().file("a", script);
    load.run(
        &[&server.url()],
        "--script a --define who=alice --protocol prepared --requests 1",
    )
    .await
    .exits(0);
    assert_eq!(server.sql("select hits from t"), "1");
}

#[tokio::test]
async fn mysql_s_comments_and_autocommit_and_sqlite_s_deferred_transactions_mean_what_they_do_there()
 {
    let load = (Load::new().file("comments", "insert into t values (5--1) # it's; one\n/* a /* b */;"))
        .file("manual", "set autocommit = 0;\ninsert into t values (1);")
        .file("deferred", "BEGIN DEFERRED;\nselect * from t;\n\\shell touch :client_id ; until test -e 0 -a -e 1; do sleep 0.01; done\nCOMMIT;");
    let mysql = MySqlServer::start();
    rows(&mysql.url(), &["create table t (n int)"]).await;
    load.run(&[&mysql.url()], "--script comments --requests 1")
        .await
        .exits(0);
    load.run(&[&mysql.url()], "--script manual --requests 1")
        .await
        .exits(1)
        .prints("inside its transaction");
    assert_eq!(rows(&mysql.url(), &["select n from t"]).await, json!([[6]]));
    // Each waits inside its transaction until the other is in its own.
    rows(&sqlite_of(&load), &["create table t (n int)"]).await;
    load.run(&[SQLITE], "--script deferred --requests 2 --concurrency 2")
        .await
        .exits(0);
}

#[tokio::test]
async fn a_redis_key_is_never_silently_another_and_nil_is_null() {
    let server = RedisServer::start();
    for (script, status, words) in [
        (
            "\\set id 1\nSET user::idd 1",
            2,
            "nothing sets the variable idd",
        ),
        (
            "\\set id 1\nSET user:id 1",
            2,
            "write ::id for a colon and its value",
        ),
        (
            "GET missing \\gset\n\\if :value is null\nSET cache:miss 1\n\\endif",
            0,
            "",
        ),
    ] {
        Load::new()
            .file("a", script)
            .run(&[&server.url()], "--script a --requests 1")
            .await
            .exits(status)
            .tells(words);
    }
    assert_eq!(server.cli(&["keys", "*"]), "cache:miss");
}
