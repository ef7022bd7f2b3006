//! A put of many records does what one insert for each would do.

use std::time::Duration;

use tollgate::{ErrorKind, OnFailure, Record, Request, Value};

use crate::fixture::{Database, Db, assert_says};

const ITEM: &str = "create table item (id int primary key, name text)";
const COUNT: &str = "select count(*) from item";

/// Its default notes the statement that stores a row.
const NOTED: &str = "create table item (id int primary key, name text, \
    by text default left(current_query(), 6))";

fn item(id: impl Into<Value>, name: impl Into<Value>) -> Record {
    Record::new().with("id", id).with("name", name)
}

fn items(ids: impl IntoIterator<Item = i64>) -> Vec<Record> {
    ids.into_iter().map(|id| item(id, "x")).collect()
}

fn put(records: Vec<Record>) -> Request {
    Request::new("item").body(records)
}

/// Puts `records` together, and again one at a time. Both must leave the same for `look`.
async fn like_one_by_one(schema: &str, records: Vec<Record>, key: &[&str], look: &str) -> String {
    let mut results = Vec::new();
    for size in [records.len(), 1] {
        let database = Database::with(schema).await;
        let (db, mut rows) = (database.open().await, 0);
        for part in records.chunks(size) {
            let request = put(part.to_vec()).key(key.iter().copied());
            rows += db.put(request).await.unwrap();
        }
        results.push((rows, database.sql(look).await));
    }
    assert_eq!(results[0], results[1], "{schema}");
    results.swap_remove(0).1
}

/// The same for more items than one insert takes. Puts of one are slow on the tables that this is
/// for, so after the first few the witness inserts them.
async fn like_single_inserts(schema: &str, key: &[&str], look: &str) -> String {
    let put = |ids| put(items(ids)).key(key.iter().copied());
    let (together, apart) = (Database::with(schema).await, Database::with(schema).await);
    assert_eq!(together.open().await.put(put(0..130)).await.unwrap(), 130);
    let db = apart.open().await;
    for id in 0..5 {
        assert_eq!(db.put(put(id..id + 1)).await.unwrap(), 1);
    }
    let or_update = key
        .first()
        .map_or("", |_| "on conflict (id) do update set name = 'x'");
    for id in 5..130 {
        let insert = format!("insert into item (id, name) values ({id}, 'x') {or_update}");
        apart.sql(&insert).await;
    }
    let stored = together.sql(look).await;
    assert_eq!(stored, apart.sql(look).await, "{schema}");
    stored
}

#[tokio::test]
async fn a_batch_in_a_scope_is_one_copy_in_three_round_trips() {
    let database = Database::with(NOTED).await;
    let (relay, resource) = database.relayed().await;
    let db = Db::open(resource.ping_after(Duration::from_secs(3600))).await;
    db.put(put(items(0..100))).await.unwrap();
    let mut scope = db.broker.scope();
    scope.put("db", "select").await.unwrap();
    let before = relay.round_trips();
    scope.put("db", put(items(100..600))).await.unwrap();
    assert_eq!(relay.round_trips() - before, 3);
    scope.commit().await.unwrap();
    let stored = "select by, count(*), count(distinct cmin::text || xmin) from item group by 1";
    assert_eq!(database.sql(stored).await, "COPY \"|600|2");
}

#[tokio::test]
async fn text_that_means_something_to_copy_stays_text() {
    let texts = [
        "\\N",
        "\\.",
        "a\tb",
        "a\r\n\\.\nb\r",
        "\\",
        "",
        "\"é\",",
        "\\x41",
    ];
    let values = texts.map(Value::from).into_iter().chain([Value::Null]);
    let records = Vec::from_iter(values.map(|value| Record::new().with("name", value)));
    let records = Vec::from_iter(records.into_iter().cycle().take(180));
    let database = Database::with("create table item (n serial, name text)").await;
    let db = database.open().await;
    assert_eq!(db.put(put(records.clone())).await.unwrap(), 180);
    let stored = db.get("select name from item order by n").await;
    assert_eq!(stored.unwrap(), records);
}

#[tokio::test]
async fn rules_triggers_views_and_partitions_see_no_difference() {
    let log = "create table log (n serial, seen text);
        create function note() returns trigger language plpgsql as $$ begin
            insert into log (seen) select tg_op || count(*) from item; return new;
        end $$";
    let trigger = |when: &str, each: &str| {
        format!(
            "{ITEM}; create trigger t {when} insert or update on item for each {each} \
             execute function note()"
        )
    };
    let parted = format!(
        "{ITEM} partition by hash (id);
        create table even partition of item for values with (modulus 2, remainder 0);
        create table odd partition of item for values with (modulus 2, remainder 1)"
    );
    let look = "table item order by id; select seen from log order by n";
    for schema in [
        trigger("before", "row"),
        trigger("after", "row"),
        trigger("before", "statement"),
        trigger("after", "statement"),
        format!(
            "{parted}; create trigger t after insert on odd for each row execute function note()"
        ),
        parted,
        "create table base (id int primary key, name text); create view item as table base".into(),
    ] {
        for key in [&[][..], &["id"]] {
            like_single_inserts(&format!("{log}; {schema}"), key, look).await;
        }
    }
    let rule = "create rule r as on insert to item do also \
        insert into log (seen) select count(*) from item";
    like_single_inserts(&format!("{log}; {ITEM}; {rule}"), &[], look).await;
}

#[tokio::test]
async fn a_default_or_a_check_that_reads_the_table_sees_each_earlier_record() {
    let count = |volatility: &str| {
        format!(
            "create function so_far() returns bigint {volatility} language plpgsql as
             $$ begin return (select count(*) from item); end $$; {ITEM}"
        )
    };
    for schema in [
        format!(
            "{}; alter table item add n bigint default so_far()",
            count("stable")
        ),
        format!(
            "{}; alter table item add n bigint default so_far()",
            count("volatile")
        ),
        format!(
            "{}; alter table item add check (so_far() = id)",
            count("volatile")
        ),
    ] {
        for key in [&[][..], &["id"]] {
            let look = "select count(*) from item; table item order by id";
            let stored = like_single_inserts(&schema, key, look).await;
            assert!(stored.starts_with("130\n"), "{stored}");
        }
    }
}

#[tokio::test]
async fn columns_are_filled_as_by_an_insert() {
    let schema = "create domain code as text default 'none';
        create table item (n int generated always as identity, id int generated always as identity,
            twice int generated always as (id * 2) stored, price numeric(5,2), short varchar(3),
            day date, code code, stock int default 9, age interval year)";
    let record = |id: i64| {
        let record = Record::new()
            .with("ID", id)
            .with("twice", 0)
            .with("price", "1.24");
        let record = record.with("short", "abc").with("day", "31/12/2024");
        match id / 120 {
            0 => record.with("code", Value::Null),
            1 => record.with("code", "c").with("stock", ""),
            2 => record.with("code", "c").with("age", "1"),
            _ => record,
        }
    };
    let records = (0..480).map(record).collect();
    let stored = like_one_by_one(schema, records, &[], "table item order by n").await;
    assert!(stored.ends_with("480|479|958|1.24|abc|2024-12-31|none|9|NULL"));
}

#[tokio::test]
async fn what_refuses_one_record_refuses_many() {
    let other = "create table item (id int primary key, name text, other required)";
    let policy = "alter table item enable row level security;
        create policy few on item using (true) with check (id < 1000)";
    for (schema, first, words) in [
        (
            format!("create domain required as int not null; {other}; grant all on item to public"),
            0,
            "does not allow null",
        ),
        (ITEM.into(), 0, "permission denied"),
        (
            format!("{ITEM}; {policy}; grant all on item to public"),
            1000,
            "violates row-level security",
        ),
        (
            format!(
                "{ITEM}; grant insert (id, name) on item to public; alter table item add check (id < 1000)"
            ),
            1000,
            "violates check",
        ),
    ] {
        let database = Database::with(&schema).await;
        let role = &database.role;
        let plain =
            format!("alter role {role} nosuperuser; grant usage on schema {role} to {role}");
        database.sql(&plain).await;
        let db = database.open().await;
        let backend = db.backend().await;
        let fine = db.put(put(items(0..first))).await.ok();
        // Even a put of no records needs the privilege.
        assert_eq!(fine, (schema != ITEM).then_some(first as u64));
        for count in [1, 300] {
            let error = db.put(put(items(first..first + count))).await;
            assert_says(&error.unwrap_err(), ErrorKind::Request, words);
        }
        assert_eq!(db.backend().await, backend);
    }
}

#[tokio::test]
async fn a_record_never_refers_to_a_later_one_unless_the_key_is_deferred() {
    for (deferred, is_stored) in [("", false), ("initially deferred", true)] {
        let table =
            format!("create table item (id int primary key, name int references item {deferred})");
        let database = Database::with(&table).await;
        let db = database.open().await;
        for count in [2, 2, 100, 300] {
            let records = (0..count).map(|id| item(id, 1)).collect();
            match (db.put(put(records)).await, is_stored) {
                (Ok(_), true) => assert_eq!(database.sql(COUNT).await, count.to_string()),
                (Err(error), false) => assert_says(&error, ErrorKind::Request, "foreign key"),
                (outcome, _) => panic!("{count} {deferred}: {outcome:?}"),
            }
            database.sql("delete from item").await;
        }
    }
}

#[tokio::test]
async fn a_bad_record_is_named_wherever_it_lies() {
    let database = Database::with(
        "create table kind (name text primary key); insert into kind values ('x'), ('bad');
         create table item (id int primary key, name text references kind check (name <> 'bad'))",
    )
    .await;
    let db = database.open().await;
    let backend = db.backend().await;
    for (bad, key, words) in [
        (
            item("COPY item, line 1", "x"),
            None,
            "record 12345, column `id`: expected a number",
        ),
        (
            item(Value::Null, "x"),
            None,
            "record 12345, column `id`: null value",
        ),
        (item(0, "bad"), None, "record 12345: new row"),
        (
            item(0, "y"),
            None,
            "one of records 5001 to 13000: insert or update",
        ),
        (
            item("z", "x"),
            Some("id"),
            "record 12345, column `id`: expected a number",
        ),
        (item(0, "y"), Some("id"), "record 12345: insert or update"),
    ] {
        let mut records = items(1..=13_000);
        records[12_344] = bad;
        let error = db.put(put(records).key(key)).await.unwrap_err();
        assert_says(&error, ErrorKind::Request, words);
        assert_eq!(database.sql(COUNT).await, "0");
    }
    assert_eq!(db.backend().await, backend);
}

#[tokio::test]
async fn a_change_of_the_table_holds_for_the_next_put() {
    let database = Database::with("create table item (id int primary key, name date)").await;
    let db = database.open().await;
    let noon = || Vec::from_iter((0..300).map(|id| item(id, "2024-01-01T12:00:00")));
    for (change, stored) in [
        (
            "alter table item alter name type timestamptz",
            "2024-01-01 12:00:00+00",
        ),
        (
            "alter table item alter name type timestamp",
            "2024-01-01 12:00:00",
        ),
        (
            "alter table item rename to base; create view item as table base",
            "2024-01-01 12:00:00",
        ),
    ] {
        database.sql(change).await;
        for key in [None, Some("id")] {
            db.put(put(noon()).key(key)).await.unwrap();
            assert_eq!(database.sql("select distinct name from item").await, stored);
            database.sql("delete from item").await;
        }
    }
}

#[tokio::test]
async fn an_upsert_takes_a_thousand_records_to_a_statement() {
    let database = Database::with(&format!("{ITEM}; insert into item values (7, 'old')")).await;
    let db = database.open().await;
    assert_eq!(db.put(put(items(0..1000)).key(["id"])).await.unwrap(), 1000);
    let stored = "select name, count(*), count(distinct cmin::text) from item group by 1";
    assert_eq!(database.sql(stored).await, "x|1000|1");
}

#[tokio::test]
async fn of_keys_that_are_equal_for_the_server_the_last_wins() {
    let lower = "create function fold() returns trigger language plpgsql as
            $$ begin new.id = lower(new.id); return new; end $$;
        create trigger t before insert on item for each row execute function fold()";
    let caseless = "create collation caseless \
        (provider = icu, locale = 'und-u-ks-level2', deterministic = false)";
    for (before, ty, after, first, second) in [
        ("", "int", "", "-1", "-1"),
        ("", "int", "", "-1", "-01"),
        ("", "numeric(5,1)", "", "-1.0", "-1.00"),
        ("", "text", lower, "A", "a"),
        (caseless, "text collate caseless", "", "A", "a"),
    ] {
        let schema =
            format!("{before}; create table item (id {ty} primary key, name text); {after}");
        let mut records = items(0..250);
        (records[110], records[150]) = (item(first, "first"), item(second, "last"));
        let look = "select name from item where name <> 'x'; table item order by id";
        let stored = like_one_by_one(&schema, records, &["id"], look).await;
        assert!(stored.starts_with("last\n") && !stored.contains("first"));
    }
}

#[tokio::test]
async fn a_record_that_a_later_one_replaces_must_still_be_valid() {
    let database =
        Database::with(&format!("{ITEM}; alter table item alter name set not null")).await;
    let mut records = items(0..200);
    records[3] = item(50, Value::Null);
    let error = database.open().await.put(put(records).key(["id"])).await;
    assert_says(
        &error.unwrap_err(),
        ErrorKind::Request,
        "record 4, column `name`: null value",
    );
}

#[tokio::test]
async fn a_scope_outlasts_equal_keys_and_keeps_its_work_after_a_refused_batch() {
    for key in [None, Some("id")] {
        let database = Database::with(ITEM).await;
        let db = database.open().await;
        let mut scope = db.broker.scope().on_failure(OnFailure::Keep);
        let mut records = items(0..200);
        records[9] = item("01", "last");
        scope.put("db", put(records).key(["id"])).await.unwrap();
        let mut records = items(200..400);
        records[150] = item("z", "x");
        let error = scope.put("db", put(records).key(key)).await.unwrap_err();
        assert_says(&error, ErrorKind::Request, "record 151, column `id`");
        assert_eq!(database.sql(COUNT).await, "199");
    }
}

#[tokio::test]
async fn a_copy_that_is_dropped_or_cut_stores_nothing() {
    let database = Database::with(ITEM).await;
    let (relay, resource) = database.relayed().await;
    let db = Db::open(resource).await;
    database.sql("begin; insert into item values (250)").await;
    let waits = "select count(*) from pg_locks where not granted and pg_backend_pid() = any (pg_blocking_pids(pid))";
    let blocked =
        tollgate_test_support::eventually("it waits", async || database.sql(waits).await == "1");
    tokio::select! {
        _ = db.put(put(items(0..300))) => panic!("it did not wait for the row"),
        () = blocked => {}
    }
    assert_eq!(db.value(COUNT).await, 0.into());
    database.sql("rollback").await;

    relay.cut_after("299\tx");
    let error = db.put(put(items(0..300))).await.unwrap_err();
    assert_says(&error, ErrorKind::Connection, "the connection failed");
    assert_eq!(db.value(COUNT).await, 0.into());
}

#[tokio::test]
async fn a_copy_that_is_refused_at_its_start_gives_its_cause_and_spoils_no_later_request() {
    let database = Database::with(
        "create function secret() returns int language plpgsql as 'begin return 1; end';
         revoke all on function secret from public;
         create table item (id int, name text, n int default secret());
         grant all on item to public",
    )
    .await;
    let role = &database.role;
    let plain = format!("alter role {role} nosuperuser; grant usage on schema {role} to {role}");
    database.sql(&plain).await;
    let db = database.open().await;
    for count in [1, 300] {
        let error = db.put(put(items(0..count))).await.unwrap_err();
        assert_says(&error, ErrorKind::Request, "permission denied for function");
        assert_eq!(db.value(COUNT).await, 0.into());
    }
}

#[tokio::test]
async fn many_new_integer_keys_go_as_a_copy_and_any_other_as_an_upsert() {
    let database = Database::with(&format!(
        "{NOTED}; insert into item values (3000, 'old', '-')"
    ))
    .await;
    let db = database.open().await;
    assert_eq!(db.put(put(items(0..7000)).key(["id"])).await.unwrap(), 7000);
    let stored = "select by, name, count(*) from item group by 1, 2 order by 3";
    assert_eq!(
        database.sql(stored).await,
        "-|x|1\nCOPY \"|x|3000\nINSERT|x|3999"
    );

    // Another client's row that is not yet committed is found by the copy alone.
    database.sql("truncate item").await;
    database
        .sql("begin; insert into item values (500, 'old', '-')")
        .await;
    let waits = "select count(*) from pg_locks where not granted and pg_backend_pid() = any (pg_blocking_pids(pid))";
    let commit = async {
        tollgate_test_support::eventually("it waits", async || database.sql(waits).await == "1")
            .await;
        database.sql("commit").await
    };
    let (rows, _) = tokio::join!(db.put(put(items(0..1000)).key(["id"])), commit);
    assert_eq!(rows.unwrap(), 1000);
    assert_eq!(database.sql(stored).await, "-|x|1\nINSERT|x|999");

    database
        .sql("truncate item; alter table item drop constraint item_pkey")
        .await;
    let error = db.put(put(items(0..1000)).key(["id"])).await.unwrap_err();
    assert_says(
        &error,
        ErrorKind::Request,
        "no unique or exclusion constraint",
    );
}
