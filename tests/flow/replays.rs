//! A replay never overwrites newer data, and loses nothing that is not superseded.

use tollgate_test_support::mysql::MySqlServer;
use tollgate_test_support::postgres::PostgresServer;
use tollgate_test_support::redis::RedisServer;

use crate::folder::Ran;
use crate::rig::{FAILED, Rig, json_lines};

const FROM: &str = "from = { resource = 'inbox', what = '*', after = 'delete' }";
const TO: &str = "to = { resource = 'db', what = 'stock', key = ['id'] }";

/// A table that refuses values which begin with `!`, until it is mended.
struct Stock(Rig);

impl Stock {
    fn at(url: &str, failed: &str) -> Self {
        let stock = Self(Rig::new().with("db", url));
        stock.0.flow(&[FROM, TO, failed]);
        stock.sql(
            "create table stock (id integer primary key, v varchar(9), n integer, \
             constraint gate check (v not like '!%'))",
        );
        stock
    }

    fn new() -> Self {
        Self::at("sqlite:stock.db?mode=rwc", FAILED)
    }

    fn sql(&self, statement: &str) {
        self.0.run(&["put", "db", statement]).done();
    }

    /// Also changes the table's columns.
    fn mend(&self) {
        self.sql(
            "create table mended (added text, id integer primary key, v text, n numeric(5, 2))",
        );
        self.sql("insert into mended (id, v, n) select id, v, n from stock");
        self.sql("drop table stock");
        self.sql("alter table mended rename to stock");
    }

    /// Runs the flow over a file of `id,v` rows.
    fn load(&self, rows: &str) {
        let rows = rows.split(' ').map(|row| format!("{row},5\n"));
        (self.0).drop_in("a.csv", "id,v,n\n".to_owned() + &rows.collect::<String>());
        let ran = self.0.go();
        assert!(self.0.files("inbox").is_empty(), "{}", ran.stderr);
    }

    #[track_caller]
    fn replay(&self, flags: &[&str], counts: &str) -> Ran {
        let ran = self.0.run(&[&["run", "--replay"], flags].concat());
        assert_eq!(ran.text(), format!("import: {counts}\n"), "{}", ran.stderr);
        ran
    }

    fn values(&self) -> String {
        let rows = self
            .0
            .run(&["get", "db", "select v from stock order by id"]);
        let rows = json_lines(&rows.done());
        Vec::from_iter(rows.iter().map(|row| row["v"].as_str().unwrap())).join(" ")
    }
}

#[test]
fn a_replay_leaves_each_row_with_its_newest_record() {
    let (postgres, mysql) = (PostgresServer::start(), MySqlServer::start());
    for url in ["sqlite:stock.db?mode=rwc", &postgres.url(), &mysql.url()] {
        let stock = Stock::at(url, FAILED);
        stock.load("1,!old 2,!old 2,new 3,v1 4,v1 4,!v2 5,v1 6,A 7,!only");
        stock.load("1,new 3,!v2 5,!v2 6,!B");
        stock.load("5,!v3 6,A");
        stock.replay(&[], "8 read, 0 delivered, 5 failed, 3 dropped");
        stock.mend();
        stock.replay(&[], "5 read, 5 delivered, 0 failed").done();
        assert_eq!(stock.values(), "new new !v2 !v2 !v3 A !only", "{url}");
        assert!(stock.0.rejected().is_empty());
        let notes = [
            "get",
            "sqlite:tollgate-data/flows/import+refused.db",
            "select * from note",
        ];
        assert_eq!(stock.0.run(&notes).done(), "");
    }
}

#[test]
fn a_flow_that_may_not_read_its_table_replays_by_its_own_notes() {
    let server = MySqlServer::start();
    let stock = Stock::at(&server.url(), FAILED);
    stock.load("1,!old 2,v1");
    stock.load("1,new 2,!v2");
    stock.mend();
    stock.sql("create user writer@'127.0.0.1' identified by 'pw'");
    stock.sql("grant insert, update, select (id, v, n) on stock to writer@'127.0.0.1'");
    let place = server.url().split_once('@').unwrap().1.to_owned();
    let settings = stock.0.read("tollgate.toml");
    let limited = settings.replace(&server.url(), &format!("mysql://writer:pw@{place}"));
    stock.0.write("tollgate.toml", limited);
    stock
        .0
        .run(&["get", "db", "select * from stock"])
        .failed(1, "denied");
    stock.replay(&[], "2 read, 1 delivered, 0 failed, 1 dropped");
    assert_eq!(stock.values(), "new !v2");
}

#[test]
fn an_entry_that_is_replayed_after_a_newer_one_is_dropped() {
    let stock = Stock::new();
    stock.load("1,!v1");
    stock.load("1,!v2");
    let newer = format!("spool/rejected/{}", stock.0.files("spool/rejected")[1]);
    stock
        .0
        .write(&newer, stock.0.read(&newer).replace("!v2", "v2"));
    stock.replay(&[], "2 read, 1 delivered, 1 failed");
    stock.mend();
    stock.replay(&[], "1 read, 0 delivered, 0 failed, 1 dropped");
    assert_eq!(stock.values(), "v2");
}

#[test]
fn a_table_of_failures_replays_two_entries_of_one_key_after_a_replay_has_failed() {
    let stock = Stock::at(
        "sqlite:stock.db?mode=rwc",
        "failed = { resource = 'orders', what = 'bad' }",
    );
    (stock.0).sql("create table bad (id text, flow text, origin text, reason text, entry text)");
    stock.load("1,v1 1,!v2 1,!v3 2,!old 2,new");
    stock
        .0
        .run(&["run", "--replay"])
        .failed(1, "the replay ends here");
    stock.mend();
    stock.replay(&[], "3 read, 2 delivered, 0 failed, 1 dropped");
    assert_eq!(stock.values(), "!v3 new");
}

#[test]
fn an_entry_stays_where_its_row_may_be_newer_until_the_user_overwrites_it() {
    let stock = Stock::new();
    stock.load("1,v1 2,v1 3,v1 1,!mine 2,!all 3,stray,");
    stock.sql("update stock set v = 'theirs' where id = 1");
    stock.0.drop_in("b.csv", "id,n\n2,6\n");
    stock.0.go().done();
    let name = format!("spool/rejected/{}", stock.0.files("spool/rejected")[0]);
    let first =
        r#"{"version":1,"flow":"import","origin":"a","stage":"to","record":{"id":4,"v":"first"}}"#;
    stock.0.write(
        &name,
        stock.0.read(&name).replace("stray,", "read") + first + "\n",
    );
    stock.sql("insert into stock (id, v) values (4, 'v1')");
    stock.mend();
    for _ in 0..2 {
        let ran = stock.replay(&[], "4 read, 0 delivered, 4 failed");
        for cause in [
            "has changed since",
            "may have set some of what it sets",
            "was not looked at",
            "does not say how old",
            "`--overwrite`",
        ] {
            ran.failed(1, cause);
        }
        assert_eq!(stock.values(), "theirs v1 v1 v1");
    }
    stock.replay(&["--overwrite"], "4 read, 4 delivered, 0 failed");
    assert_eq!(stock.values(), "!mine !all read first");
}

#[test]
fn without_the_flow_s_notes_an_entry_for_a_row_that_exists_stays() {
    let stock = Stock::new();
    stock.load("1,A 1,!B 2,!only");
    stock.load("1,A");
    stock.mend();
    (stock.replay(&["--data", "elsewhere"], "2 read, 1 delivered, 1 failed"))
        .failed(1, "no note of the failure");
    assert_eq!(stock.values(), "A !only");
}

#[test]
fn an_entry_for_a_statement_or_a_key_stays_once_a_later_record_has_gone_there() {
    let stock = Stock::new();
    let upsert = "insert into stock (id, v) values ($1, $2) on conflict (id) do update set v = $2";
    let to = format!("to = {{ resource = 'db', what = '{upsert}', args = ['{{id}}', '{{v}}'] }}");
    stock.0.flow(&[FROM, &to, FAILED]);
    stock.load("1,!old 1,new");
    stock.mend();
    (stock.replay(&[], "1 read, 0 delivered, 1 failed")).failed(1, "--overwrite");
    assert_eq!(stock.values(), "new");

    let server = RedisServer::start();
    let rig = Rig::new().with("cache", &server.url());
    let to =
        "to = { resource = 'cache', what = 'HSET', args = ['u:{id}', 'v', '{v}'], fields = [] }";
    rig.flow(&[FROM, to, FAILED]);
    server.cli(&["MSET", "u:1", "taken", "u:2", "taken"]);
    rig.drop_in("a.csv", "id,v\n1,old\n2,only\n");
    rig.counts(&[], [2, 0, 2]);
    server.cli(&["DEL", "u:1", "u:2"]);
    rig.drop_in("a.csv", "id,v\n1,new\n");
    rig.counts(&[], [1, 1, 0]);
    rig.counts(&["--replay"], [2, 1, 1])
        .failed(1, "--overwrite");
    let values = ["u:1", "u:2"].map(|key| server.cli(&["HGET", key, "v"]));
    assert_eq!(values.each_ref().map(|one| one.trim()), ["new", "only"]);
}
