//! Random clients share a few connections. Each has a twin with a session of its own on another server,
//! and must get the same answers to the same messages.

use fastrand::Rng;
use futures_util::future::join_all;
use tollgate_test_support::postgres::PostgresServer;

use crate::rig::{direct, sign_in, start};
use crate::wire::{Wire, bind, execute, message, of_statement, parse, query, sync};

const SCHEMA: &str = "create role clerk superuser; create schema a; create schema b;
    create table public.t as select 0 as n; create table a.t as select 1 as n; create table b.t as select 2 as n;
    create table log (client int, n int);
    create function tune(mb int) returns text language sql as $$ select set_config('work_mem', mb || 'MB', false) $$;
    create view locks as select count(*) from pg_locks where locktype = 'advisory' and pid = pg_backend_pid()";

const SEEDS: &str = "TOLLGATE_TEST_SEEDS";

const NAMES: [&str; 4] = ["", "s1", "s2", "q"];

/// One that leaves no reason to keep a connection. `#` stands for a number, and `@` for the client's.
const FREE: &[&str] = &[
    "select #",
    "select n from public.t where n < #",
    "select 1 / (# % 2)",
    "selec #",
    "insert into log values (@, #)",
    "select count(*), sum(n) from log where client = @",
    "select n from t",
    "begin",
    "commit",
    "rollback",
    "savepoint p",
    "rollback to p",
    "set app.tenant = '@-#'",
    "set local app.tenant = 'local'",
    "select set_config('app.tenant', '@+#', false)",
    "select tune(# + 1)",
    "set search_path = a, public",
    "set search_path = b, public",
    "set application_name = 'client @ #'",
    "set statement_timeout = '1#s'",
    "set role clerk",
    "reset role",
    "reset all",
    "reset application_name",
    "select coalesce(current_setting('app.tenant', true), ''), current_setting('work_mem'), current_user, \
     current_setting('statement_timeout'), current_setting('application_name'), current_setting('timezone')",
    "table public.locks",
    "select count(*) from pg_cursors where is_holdable",
    "select to_regclass('pg_temp.mine') is null",
    "select name from pg_prepared_statements where name <> '' order by 1",
    "deallocate s1",
    "deallocate all",
    "discard all",
    "",
];

/// These are sent only as a Query.
const SIMPLE: &[&str] = &[
    "prepare q as select @",
    "execute q",
    "deallocate q",
    "begin; insert into log values (@, #); select 1 / (# % 3); commit",
];

/// Each with what ends it.
const PINS: &[(&str, &str)] = &[
    ("create temp table mine as select @", "discard temp"),
    (
        "select pg_advisory_lock(@)",
        "select pg_advisory_unlock_all()",
    ),
    ("declare held cursor with hold for select @", "close all"),
];

struct Twins {
    ours: Wire,
    theirs: Wire,
    rng: Rng,
    number: u64,
    has_failed: bool,
    history: Vec<String>,
}

impl Twins {
    fn fill(&mut self, choices: &[&str]) -> String {
        let sql = self.rng.choice(choices).unwrap();
        sql.replace('#', &self.rng.u8(..6).to_string())
            .replace('@', &self.number.to_string())
    }

    /// In a failed transaction, only a connection that has a statement already could describe it.
    fn request(&mut self, may_have_failed: bool) -> Vec<Vec<u8>> {
        match self.rng.u8(..10) {
            0..4 => return vec![query(&self.fill(FREE))],
            4 => return vec![query(&self.fill(SIMPLE))],
            _ => {}
        }
        let steps = (0..self.rng.u8(..4)).map(|_| {
            let name = self.rng.choice(NAMES).unwrap();
            // PostgreSQL cannot `execute` every kind of statement.
            let sql = self.fill(if name == "q" { &FREE[..4] } else { FREE });
            match self.rng.u8(..9) {
                0 => parse(name, &sql),
                1 | 2 => [
                    of_statement(b'C', name),
                    parse(name, &sql),
                    execute(name, &[]),
                ]
                .concat(),
                3 if !may_have_failed => of_statement(b'D', name),
                4 => of_statement(b'C', name),
                5 => [bind(name, &[]), message(b'H', &[])].concat(),
                _ => execute(name, &[]),
            }
        });
        Vec::from_iter(steps.chain([sync()]))
    }

    /// Sends the requests at once.
    async fn compare(&mut self, requests: &[Vec<Vec<u8>>]) {
        let messages = requests.concat();
        let shown = messages
            .concat()
            .into_iter()
            .map(|byte| char::from(byte.max(b' ')));
        self.history.push(shown.collect());
        self.ours.send(&messages).await;
        self.theirs.send(&messages).await;
        for _ in requests {
            let [ours, theirs] = [self.ours.until("Z").await, self.theirs.until("Z").await];
            assert_ne!(theirs.last().unwrap(), "closed");
            self.has_failed = theirs.last().unwrap() == "Z E";
            let history = &self.history[self.history.len().saturating_sub(12)..];
            assert_eq!(
                ours, theirs,
                "client {}: {}\nafter {history:#?}",
                self.number, self.ours.said
            );
        }
    }

    async fn simple(&mut self, sql: &str) {
        let sql = self.fill(&[sql]);
        self.compare(&[vec![query(&sql)]]).await;
    }

    async fn run(mut self, steps: usize) {
        let mut end = None;
        for _ in 0..steps {
            match (self.rng.u8(..40), end) {
                (0, None) => {
                    let (begin, ends) = self.rng.choice(PINS).unwrap();
                    self.simple(begin).await;
                    end = Some(ends);
                }
                (0..8, Some(sql)) => {
                    self.simple("rollback").await;
                    self.simple(sql).await;
                    end = None;
                }
                (8..14, _) => self.simple("commit").await,
                _ => {
                    let requests = Vec::from_iter(
                        (0..self.rng.u8(1..3)).map(|nth| self.request(self.has_failed || nth > 0)),
                    );
                    self.compare(&requests).await;
                }
            }
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn no_client_sees_anothers_state_and_each_keeps_its_own() {
    let ((server, proxy), twin) = (start("--max 3").await, PostgresServer::start());
    server.sql(SCHEMA);
    twin.sql(SCHEMA);
    let seeds = std::env::var(SEEDS).map_or(3, |count| count.parse().unwrap());
    for seed in 0..seeds {
        let client = async |nth: u64| {
            let number = seed * 100 + nth;
            let given = [
                &[][..],
                &[("application_name", "given"), ("TimeZone", "CET")],
            ][nth as usize % 2];
            let twins = Twins {
                ours: sign_in(&proxy.address, given).await.unwrap(),
                theirs: direct(&twin, given).await,
                rng: Rng::with_seed(number),
                number,
                has_failed: false,
                history: Vec::new(),
            };
            twins.run(200).await;
        };
        join_all((0..8).map(client)).await;
    }
    assert!(proxy.pool().await["leases"].as_u64().unwrap() > 200 * seeds);
}
