//! The conformance kit.

use std::fs;

use tollgate::conformance::{Check, Kit};
use tollgate::sqlite::{Connection, Sqlite, rusqlite};
use tollgate::{Item, Record, Request, Resource};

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
    .connections(async || open_files())
    .waive(Check::Restart, "there is no server")
    .waive(Check::WrongPassword, "a file has no password")
    .run()
    .await
    .unwrap();
}
