//! Gets that take away what they read, as sources and in rehearsals.

use tollgate_test_support::redis::RedisServer;

use crate::rig::{Rig, TO, ids};

#[test]
fn a_redis_command_that_consumes_is_sent_by_no_flow_and_no_rehearsal() {
    let server = RedisServer::start();
    server.cli(&["RPUSH", "jobs", r#"{"id":1}"#, r#"{"id":2}"#]);
    let rig = Rig::new().with("cache", &server.url());
    for what in [
        "LPOP jobs",
        "blmove jobs done left right 1",
        r#"EVAL "return redis.call('lpop', KEYS[1])" 1 jobs"#,
    ] {
        rig.flow(&[
            &format!("from = {{ resource = 'cache', what = {what:?} }}"),
            TO,
        ]);
        rig.go().failed(2, "may take away what it reads");
        rig.run(&["run", "--dry-run"]).failed(2, "may take away");
        rig.run(&["load", "cache", what]).failed(2, "--consume");
    }
    rig.run(&["load", "cache", "LLEN jobs", "--requests", "3"])
        .done();
    assert_eq!(server.cli(&["LLEN", "jobs"]).trim(), "2");
}

#[test]
fn a_statement_that_deletes_is_a_source_only_in_a_transaction() {
    let rig = Rig::new();
    let url = format!("sqlite:{}?mode=rwc", rig.path("jobs.db").display());
    let rig = rig.with("jobs", &url);
    let rig = rig.with("bare", &format!("{url}'\ntransactions = false\n#"));
    let jobs = |statement| rig.run(&["put", &url, statement]).done();
    jobs("create table job (id, price)");
    jobs("insert into job values (1, 5), (2, 5), (3, -1)");
    let what = "/* all */ with old as (select 1) delete from job returning *";
    let from = |resource| format!("from = {{ resource = '{resource}', what = '{what}' }}");

    rig.flow(&[&from("bare"), TO])
        .go()
        .failed(2, "no transactions");
    rig.run(&["run", "--dry-run"])
        .failed(1, "a dry run does not");
    rig.run(&["load", "jobs", what]).failed(2, "--consume");
    // The first batch is delivered, and the second refused.
    rig.flow(&[&from("jobs"), TO, "batch = 2"])
        .go()
        .failed(1, "the source keeps it");
    assert_eq!(rig.ids(), ids(1..=2));
    let left = rig.run(&["get", &url, "select id from job"]).done();
    assert_eq!(left.lines().count(), 3);
}

#[test]
fn a_load_leaves_the_files_of_a_resource_with_after() {
    let rig = Rig::new();
    let url = format!("file:{}'\nafter = 'delete'\n#", rig.path("inbox").display());
    let rig = rig.with("taking", &url);
    rig.drop_in("a.csv", "id");
    rig.flow(&[crate::rig::FROM, TO]);
    rig.run(&["load", "taking", "a.csv", "--requests", "3"])
        .done();
    assert_eq!(rig.files("inbox"), ["a.csv"]);
}

#[test]
fn a_function_that_deletes_is_called_by_no_rehearsal_for_good() {
    let server = tollgate_test_support::postgres::PostgresServer::start();
    server.sql(
        "create table job as select generate_series(1, 9) as id;
         create function pop() returns setof job language sql
         as 'delete from job where id = (select min(id) from job) returning *'",
    );
    let rig = Rig::new().with("db", &server.url());
    let rig = rig.with(
        "bare",
        &format!("{}'\ntransactions = false\n#", server.url()),
    );
    let from = |name| format!("from = {{ resource = '{name}', what = 'select * from pop()' }}");
    rig.flow(&[&from("db"), TO])
        .run(&["run", "--dry-run"])
        .done();
    (rig.flow(&[&from("bare"), TO]).run(&["run", "--dry-run"])).failed(2, "no transactions");
    (rig.run(&["load", "db", "select * from pop()", "--requests", "3"])).failed(2, "--consume");
    rig.run(&["load", "db", "select count(*) from job", "--requests", "3"])
        .done();
    assert_eq!(server.sql("select count(*) from job"), "9");
}
