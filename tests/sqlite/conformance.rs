//! The conformance kit.

use std::fs;
use std::time::Duration;

use tollgate::conformance::{Check, Kit};
use tollgate::sqlite::{Connection, Sqlite, rusqlite};
use tollgate::{Item, Record, Request, Resource};

/// It holds the lock for writing, and never ends.
const SLOW: &str = "with recursive n(i) as (select 1 union all select i + 1 from n) \
    insert into item select i from n where i < 0";

#[tokio::test]
async fn the_adapter_conforms() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().canonicalize().unwrap().join("kit.db");
    let outsider = || {
        let outsider = rusqlite::Connection::open(&path).unwrap();
        outsider
            .busy_timeout(tollgate_test_support::PATIENCE)
            .unwrap();
        outsider
    };
    (outsider().execute_batch("create table item (id integer)")).unwrap();
    let open_files = || {
        let files = fs::read_dir("/proc/self/fd").unwrap().flatten();
        files
            .filter(|file| fs::read_link(file.path()).is_ok_and(|to| to == path))
            .count()
    };
    let has_row = "select exists (select * from item where id = ?)";
    let is_clean = "select count(*) = 0 from temp.sqlite_schema";
    let is_running = async || {
        let outsider = outsider();
        outsider.busy_timeout(Duration::ZERO).unwrap();
        outsider.execute_batch("begin immediate; rollback").is_err()
    };

    Kit::new(
        Sqlite::default(),
        Resource::new(format!("sqlite://{}", path.display())),
    )
    .get(
        async |n| Request::new("select ? as n").arg(n),
        |n, reply| reply == [Item::from(Record::new().with("n", n))],
    )
    .put(
        async |n| Request::new("item").body(Record::new().with("id", n)),
        async |n| {
            outsider()
                .query_one(has_row, [n], |row| row.get(0))
                .unwrap()
        },
    )
    .dirty(
        async |db: &mut Connection| {
            Ok(db
                .call(|db| db.execute_batch("create temp table mine (a)"))
                .await?)
        },
        async |db: &mut Connection| {
            Ok(db
                .call(|db| db.query_one(is_clean, [], |row| row.get(0)))
                .await?)
        },
    )
    .through_lease(
        async |db: &mut Connection, n| {
            let echo = db.call(move |db| db.query_one("select ?", [n], |row| row.get::<_, i64>(0)));
            Ok(echo.await? == n)
        },
        async |db: &mut Connection| Ok(db.call(|db| db.execute_batch("selec")).await?),
    )
    .slow(
        async |db: &mut Connection| Ok(db.call(|db| db.execute_batch(SLOW)).await?),
        is_running,
    )
    .slow_get(async || Request::new(SLOW), is_running)
    .connections(async || open_files())
    .waive(Check::Restart, "there is no server")
    .waive(Check::WrongPassword, "a file has no password")
    .run()
    .await
    .unwrap();
}
