//! psql, pgbench, psycopg and asyncpg.

use std::process::{Command, Stdio};

use tollgate_test_support::Authority;
use tollgate_test_support::postgres::client;
use tollgate_test_support::process::run;

use crate::rig::start;

#[tokio::test]
async fn psql_signs_in_over_tls_with_channel_binding_and_runs_a_script() {
    let authority = Authority::new();
    let identity = authority.server(&["127.0.0.1"]);
    let flags = format!(
        "--max 1 --tls-cert {} --tls-key {}",
        identity.certificate.display(),
        identity.key.display()
    );
    let (_server, proxy) = start(&flags).await;
    let url = format!(
        "{}?sslmode=verify-full&channel_binding=require&sslrootcert={}",
        proxy.url(),
        authority.certificate().display()
    );
    let script = proxy.folder.path().join("script.sql");
    let text = "create table t (a int);\ncopy t from stdin;\n1\n2\n\\.\nset app.x = 4;\n\
        select sum(a) + current_setting('app.x')::int from t;\n\\dt\n";
    std::fs::write(&script, text).unwrap();
    let said = run(Command::new(client("psql"))
        .args(["-XAtq", "-v", "ON_ERROR_STOP=1", &url, "-f"])
        .arg(script));
    assert_eq!(said, "7\npublic|t|table|app\n");

    // As libpq 17 begins with `sslnegotiation=direct`.
    let said = run(Command::new("openssl")
        .args([
            "s_client",
            "-alpn",
            "postgresql",
            "-connect",
            &proxy.address,
        ])
        .stdin(Stdio::null()));
    assert!(said.contains("ALPN protocol: postgresql"), "{said}");
}

#[tokio::test]
async fn pgbench_keeps_its_balances_in_every_protocol_with_more_clients_than_connections() {
    let (server, proxy) = start("--max 3").await;
    let pgbench = |flags: &str| {
        run(Command::new(client("pgbench"))
            .args(flags.split(' '))
            .arg(proxy.url()))
    };
    pgbench("-i -q");
    for mode in ["simple", "extended", "prepared"] {
        let said = pgbench(&format!(
            "-n -c 20 -t 15 -b tpcb-like -b select-only -M {mode}"
        ));
        assert!(said.contains("actually processed: 300/300"), "{said}");
    }
    let balanced = "select sum(delta) = (select sum(abalance) from pgbench_accounts) and count(*) > 300 from pgbench_history";
    assert_eq!(server.sql(balanced), "t");
    assert_eq!(proxy.pool().await["peak"], 3);
}

#[tokio::test]
async fn psycopg_and_asyncpg_need_no_setting() {
    let (_server, proxy) = start("--max 2").await;
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/listener/drivers.py");
    let said =
        run(Command::new("/usr/bin/python3")
            .env_clear()
            .args(["-IB", script, &proxy.url()]));
    assert_eq!(said, "psycopg\nasyncpg\n");
}
