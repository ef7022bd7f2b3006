//! URLs, files and databases in memory.

use std::error::Error as _;
use std::fs;
use std::time::Duration;

use tempfile::TempDir;
use tollgate::sqlite::{Params, Sqlite};
use tollgate::{Broker, ErrorKind, Resource};
use tollgate_test_support::eventually;

use crate::fixture::{Db, assert_fails, assert_refused};

async fn broker() -> Broker {
    let builder = Broker::builder().adapter(Sqlite::default());
    builder.start().await.unwrap()
}

/// How many pools these URLs come to. Nothing is opened.
async fn pools(urls: &[&str]) -> usize {
    let (broker, mut handles) = (broker().await, Vec::new());
    for url in urls {
        handles.push(broker.pool::<Sqlite>(url).await.unwrap());
    }
    broker.stats().pools().count()
}

#[tokio::test]
async fn every_spelling_of_a_url_shares_one_pool() {
    let here = std::env::current_dir().unwrap();
    let (name, here) = (here.file_name().unwrap().display(), here.display());
    let file = [
        "sqlite:a b.db",
        "SQLite:./a%20b.db",
        "sqlite://a b.db?mode=rw",
        "sqlite:a b.db?&MODE=RW&cache=shared",
        &format!("sqlite:../{name}/a b.db"),
        &format!("sqlite:{here}/a b.db"),
        &format!("sqlite://{here}/.//a b.db?"),
    ];
    assert_eq!(pools(&file).await, 1);
    let memory = [
        "sqlite::memory:",
        "sqlite://:memory:",
        "sqlite:///:memory:",
        "sqlite:%3Amemory%3A?mode=rwc",
        "sqlite:?mode=memory",
    ];
    assert_eq!(pools(&memory).await, 1);
}

#[tokio::test]
async fn urls_that_may_mean_different_things_share_no_pool() {
    let urls = [
        "sqlite:a.db",
        "sqlite:A.db",
        "sqlite:/a.db",
        "sqlite:///me@work/a.db",
        "sqlite:link/../a.db",
        "sqlite:a.db?mode=ro",
        "sqlite:a.db?mode=rwc",
        "sqlite:a.db?mode=memory",
        "sqlite::memory:",
        "sqlite:./:memory:",
    ];
    assert_eq!(pools(&urls).await, urls.len());
}

#[tokio::test]
async fn a_wrong_url_is_refused_with_its_cause_and_without_its_password() {
    let broker = broker().await;
    for (url, says) in [
        ("sqlite:", "names no file"),
        ("sqlite://?mode=rwc", "names no file"),
        ("sqlite:a.db?mode=write", "ro, rw, rwc or memory"),
        ("sqlite:a.db?mode=ro&mode=rwc", "two different values"),
        ("sqlite::memory:?mode=ro", "cannot be read-only"),
        ("sqlite:a#1.db", "%23"),
        ("sqlite:a%00.db", "NUL"),
        ("sqlite:a%ff.db", "UTF-8"),
        ("sqlite:a.db?password=marker", "no parameter but `mode`"),
        ("sqlite:a.db?password=x&marker", "no parameter but `mode`"),
        (
            "sqlite://app:marker@localhost/a.db",
            "no user, password or host",
        ),
        ("sqlite://app:mar/ker@localhost/a.db", "ambiguous"),
        ("sqlite://marker@localhost/a.db", "no user"),
        ("sqlite:app:mar//ker@localhost/a.db", "no user"),
    ] {
        let error = assert_fails(broker.ping(url).await, ErrorKind::Settings, says);
        let shown = format!("{error:?} {:?} {:?}", error.source(), broker.stats());
        assert!(
            !shown.contains("ker@") && !shown.contains("marker"),
            "{shown}"
        );
    }
}

#[tokio::test]
async fn a_missing_file_is_an_error_that_names_the_remedy() {
    let (broker, folder) = (broker().await, TempDir::new().unwrap());
    let path = folder.path().join("new.db");
    let url = format!("sqlite://{}", path.display());
    let outcome = broker.get(&url, "select 1").await;
    assert_fails(outcome, ErrorKind::Settings, "add `?mode=rwc`");
    assert!(!path.exists());
    let create = format!("{url}?mode=rwc");
    broker.put(&create, "create table t (n)").await.unwrap();
    assert!(path.exists());
}

#[tokio::test]
async fn a_file_that_cannot_be_opened_is_explained_at_once() {
    let (broker, folder) = (broker().await, TempDir::new().unwrap());
    fs::write(folder.path().join("notes"), "id,name\n".repeat(100)).unwrap();
    for (rest, says) in [
        ("", "it is a folder"),
        ("?mode=ro", "it is a folder"),
        ("/absent/a.db?mode=rwc", "its folder does not exist"),
        ("/notes/a.db", "its folder does not exist"),
        ("/notes", "not a SQLite database"),
    ] {
        let url = format!("sqlite://{}{rest}", folder.path().display());
        let outcome = broker.get(&url, "select 1").await;
        assert_fails(outcome, ErrorKind::Settings, says);
    }
}

#[tokio::test]
async fn a_read_only_url_reads_and_refuses_to_write() {
    let db = Db::file().await;
    db.put("create table t as select 7 as n").await;
    let url = format!("sqlite://{}?mode=ro", db.path.display());
    assert_refused(db.broker.put(&url, "delete from t").await, "`mode=ro`");
    let reply = db.broker.get(&url, "select n from t").await.unwrap();
    assert_eq!(reply.rows::<(i64,)>().await.unwrap(), [(7,)]);
}

#[tokio::test]
async fn params_take_a_path_that_a_url_would_have_to_escape() {
    let folder = TempDir::new().unwrap();
    let file = Params::file(folder.path().join("100% #1?.db"));
    let resource = Resource::from_params::<Sqlite>;
    let builder = (Broker::builder().adapter(Sqlite::default()))
        .resource("write", resource(file.clone().create()))
        .resource("read", resource(file.read_only()));
    let broker = builder.start().await.unwrap();
    broker.put("write", "create table t (n)").await.unwrap();
    assert_refused(broker.put("read", "drop table t").await, "readonly");
    let url = format!("sqlite://{}/100%25 %231%3F.db", folder.path().display());
    broker.put(&url, "drop table t").await.unwrap();
}

#[tokio::test]
async fn a_pool_in_memory_is_one_database_even_after_every_connection_has_expired() {
    let db = Db::memory_with(|pool| pool.max(4).idle_timeout(Duration::from_millis(20))).await;
    db.put("create table t (n)").await;
    let mut leases = Vec::new();
    for _ in 0..4 {
        let lease = db.pool.lease().await.unwrap();
        let insert = lease.call(|c| c.execute("insert into t values (1)", []));
        insert.await.unwrap();
        leases.push(lease);
    }
    drop(leases);
    let none_left = async || db.pool.stats().connections.is_empty();
    eventually("all have expired", none_left).await;
    assert_eq!(db.int("select count(*) from t").await, 4);
    db.pool.reset();
    assert_eq!(db.int("select count(*) from t").await, 4);
}

#[tokio::test]
async fn a_database_in_memory_needs_no_pooling_and_belongs_to_one_pool() {
    let db = Db::memory_with(|resource| resource.pooled(false)).await;
    db.put("create table t as select 7 as n").await;
    assert_eq!(db.int("select n from t").await, 7);
    let other = db.broker.get("sqlite::memory:", "select n from t").await;
    assert_refused(other, "no such table");
}

#[cfg(unix)]
mod replaced {
    use super::*;

    /// Renames a new database, whose table `t` holds 2, over the open one.
    async fn replace(db: &Db) {
        db.put("create table t as select 1 as n").await;
        let new = db.path.with_extension("new");
        fs::copy(&db.path, &new).unwrap();
        let other = tollgate::sqlite::rusqlite::Connection::open(&new).unwrap();
        other.execute("update t set n = 2", []).unwrap();
        fs::rename(new, &db.path).unwrap();
    }

    #[tokio::test]
    async fn a_ping_retires_the_connection_to_a_replaced_file() {
        let db = Db::file_with(|pool| pool.max(1).ping_every(Duration::from_millis(10))).await;
        replace(&db).await;
        let failed = async || db.pool.stats().pings.get("error") == Some(&1);
        eventually("a ping has failed", failed).await;
        assert_eq!(db.int("select n from t").await, 2);
    }

    #[tokio::test]
    async fn a_write_after_the_file_was_replaced_lands_once_in_the_new_one() {
        let db = Db::file_with(|pool| pool.max(1).ping_after(None)).await;
        replace(&db).await;
        db.put("update t set n = n + 10").await;
        assert_eq!(db.seen("select n from t"), 12);
    }
}

#[tokio::test]
async fn sqlalchemys_urls_open_the_file_that_it_would() {
    let (broker, folder) = (broker().await, TempDir::new_in(".").unwrap());
    let name = folder.path().file_name().unwrap().display();
    let created = format!("sqlite:///./{name}/app.db?mode=rwc");
    broker
        .put(&created, "create table item (id)")
        .await
        .unwrap();
    let whole = fs::canonicalize(folder.path().join("app.db")).unwrap();
    let whole = whole.display();
    for url in [
        format!("sqlite+aiosqlite:///{name}/app.db"),
        format!("sqlite+pysqlite:///{whole}"),
        format!("sqlite:///{whole}"),
        format!("sqlite:///.{whole}"),
        format!("jdbc:sqlite:{name}/app.db"),
    ] {
        broker.get(&url, "select * from item").await.expect(&url);
    }
    // The one name that both folders are sure to have.
    let either = broker.ping("sqlite:///./.").await;
    assert_fails(either, ErrorKind::Settings, "ambiguous");
}
