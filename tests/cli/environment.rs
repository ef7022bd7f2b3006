//! PostgreSQL's variables, and its files in the user's home.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use tollgate_test_support::Authority;
use tollgate_test_support::postgres::{PASSWORD, PostgresServer};

use crate::folder::{Folder, Ran};

const WHO: &str = "select current_user || ' ' || current_setting('application_name') as who";

/// Runs with `home` as its home, and with `variables`, which are `NAME=value` between spaces.
#[must_use]
fn run(home: &Folder, variables: &str, args: &[&str]) -> Ran {
    let variables = variables.split(' ').filter_map(|one| one.split_once('='));
    let mut command = home.command(args);
    Ran::of(command.env_clear().env("HOME", home.path()).envs(variables))
}

#[test]
fn variables_fill_in_what_the_url_leaves_out_and_none_that_protects_is_ignored() {
    let server = PostgresServer::builder().access("host all all 127.0.0.1/32 password");
    let (server, home) = (server.start(), Folder::new());
    let all = format!(
        "PGHOST=127.0.0.1 PGPORT={} PGDATABASE=shop PGUSER=app PGPASSWORD={PASSWORD} PGAPPNAME=mine",
        server.port()
    );
    let who = run(&home, &all, &["get", "postgres://", WHO]).done();
    assert_eq!(who, "{\"who\":\"app mine\"}\n");

    let wrong = "PGHOST=/none PGPORT=x PGDATABASE=x PGUSER=x PGPASSWORD=x PGSSLMODE=require";
    run(
        &home,
        wrong,
        &["check", &(server.url() + "?sslmode=disable")],
    )
    .done();
    for (variable, status, cause) in [
        ("PGSSLMODE=require", 2, "offers no TLS"),
        ("PGREQUIRESSL=1", 2, "offers no TLS"),
        ("PGSSLROOTCERT=system", 2, "offers no TLS"),
        ("PGCHANNELBINDING=require", 1, "channel binding"),
        ("PGREQUIREAUTH=scram-sha-256", 1, "rules out"),
        ("PGSSLMODE=requir", 2, "PGSSLMODE"),
        ("PGSSLCRL=a.crl", 2, "PGSSLCRL"),
        ("PGGSSENCMODE=require", 2, "PGGSSENCMODE"),
        ("PGSERVICE=shop", 2, "PGSERVICE"),
    ] {
        run(&home, variable, &["check", &server.url()]).failed(status, cause);
    }

    // The relay has another port than the one that the file names.
    let without = all.replace("PGPASSWORD", "UNUSED");
    let line = format!("127.0.0.1:{}:shop:app:{PASSWORD}", server.port());
    home.write(".pgpass", format!("*:1:*:*:wrong\n{line}\n"));
    let file = home.path().join(".pgpass");
    fs::set_permissions(&file, Permissions::from_mode(0o640)).unwrap();
    run(&home, &without, &["check", "postgres://"]).failed(1, "chmod 600");
    fs::set_permissions(&file, Permissions::from_mode(0o600)).unwrap();
    run(&home, &without, &["check", "postgres://"]).done();
    let load = [
        "load",
        "postgres://",
        "--fault",
        "slow",
        "--duration",
        "300ms",
    ];
    run(&home, &without, &load).done();

    fs::rename(file, home.path().join("moved")).unwrap();
    run(&home, &without, &["check", "postgres://"]).failed(1, "password missing");
    run(&home, &without, &["check", "postgres://?passfile=moved"]).done();
    run(
        &home,
        &(without + " PGPASSFILE=moved"),
        &["check", "postgres://"],
    )
    .done();
}

#[test]
fn the_certificates_in_the_home_count_unless_others_are_named() {
    let (authority, stranger, home) = (Authority::new(), Authority::new(), Folder::new());
    let server = PostgresServer::builder().tls(&authority, &authority.server(&["127.0.0.1"]));
    let server = server.access("hostssl all app 127.0.0.1/32 cert").start();
    let check = |variables: &str| run(&home, variables, &["check", &server.url()]);
    let put = |name, from| home.write(&format!(".postgresql/{name}"), fs::read(from).unwrap());
    let identity = authority.client("app");

    check("PGSSLMODE=require").failed(1, "client certificate");
    put("postgresql.crt", &*identity.certificate);
    put("postgresql.key", &identity.key);
    assert!(
        check("")
            .done()
            .contains(r#""encrypted":true,"verified":false"#)
    );
    check("PGSSLMODE=require PGSSLCERTMODE=disable").failed(1, "client certificate");
    check("PGSSLMODE=verify-ca").failed(2, "root.crt");

    put("root.crt", stranger.certificate());
    check("").failed(2, "no trusted authority");
    let named = |roots: &Authority| {
        format!(
            "PGSSLMODE=verify-full PGSSLROOTCERT={}",
            roots.certificate().display()
        )
    };
    check(&named(&authority)).done();
    put("root.crt", authority.certificate());
    assert!(check("").done().contains(r#""verified":true"#));
    check(&named(&stranger)).failed(2, "no trusted authority");
    home.write(".postgresql/root.crl", "");
    check("").failed(2, "root.crl");
}
