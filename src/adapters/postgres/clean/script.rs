//! The messages of a reset that goes ahead of a request.
//!
//! It is a transaction of its own, in the extended protocol and without a Sync. So if it fails, the
//! server skips the request behind it, and that request's failure cannot undo it. Its last message
//! prepares an empty statement, the *receipt*. A request that is sent after a Sync, before the
//! reset's answer has come, first asks for the receipt's description, and so fails without it.

use bytes::BytesMut;

use super::proof::Check;
use crate::adapters::postgres::link::frame::{Names, put};
use crate::adapters::postgres::tokens::{span, tokens};

/// A whole reset as a simple query, without `on_connect` and a new seed.
pub(crate) const AWAITED_RESET: &str = include_str!("reset.sql");

/// At a holder's `SERIALIZABLE` and `DEFERRABLE`, the reset could wait for other transactions.
const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED";

/// `RESET ALL` comes first, to be rid of a holder's `statement_timeout`.
const STEPS: [&str; 9] = [
    "RESET ALL",
    "SET SESSION AUTHORIZATION DEFAULT",
    "RESET ROLE",
    "CLOSE ALL",
    "UNLISTEN *",
    "DISCARD TEMP",
    "DISCARD SEQUENCES",
    include_str!("finish.sql"),
    "COMMIT",
];
/// The query. `$1` is a new seed. No statement can deallocate on a condition, so this one fails if SQL
/// has prepared any statement, or has left fewer than `$2`.
const FINISH: usize = 7;
const SEQUENCES: usize = 6;
const COMMIT: usize = 8;

/// They last until the check's Sync. To plan the check costs more than to run it.
const CHECK_SETTINGS: &str = "SELECT FROM pg_catalog.set_config('jit', 'off', true) a, \
    pg_catalog.set_config('plan_cache_mode', 'force_generic_plan', true) c, \
    pg_catalog.set_config('search_path', 'pg_catalog, pg_temp', true) b";

/// The statements of `on_connect`, as long as a reset can repeat them all.
pub(crate) struct SetUp(pub(crate) Option<Vec<String>>);

impl SetUp {
    /// Adds an entry of `on_connect`, in which the server has found `count` statements.
    pub(crate) fn add(&mut self, sql: &str, count: u64) {
        let tokens = Vec::from_iter(tokens(sql));
        let statements = tokens.split(|token| *token == ";");
        let repeatable = statements.filter_map(|tokens| {
            let word = |nth| tokens.get(nth).map(|word: &&str| word.to_ascii_lowercase());
            let fits = match (word(0)?.as_str(), word(1).as_deref()) {
                ("set", Some("local" | "transaction" | "constraints")) => false,
                (first, _) => matches!(first, "set" | "reset" | "select" | "listen"),
            };
            Some(fits.then(|| sql[span(sql, tokens)].to_owned()))
        });
        match (&mut self.0, repeatable.collect::<Option<Vec<_>>>()) {
            (Some(all), Some(more)) if more.len() as u64 == count => all.extend(more),
            _ => self.0 = None,
        }
    }
}

/// What differs from one reset to the next.
#[derive(Clone, Copy)]
pub(super) struct Reset {
    /// How many statements the driver has prepared.
    pub(super) statements: usize,
    /// Has the server read its cached statements again.
    pub(super) discards_plans: bool,
    /// Proofs cover all else.
    pub(super) only_sequences: bool,
}

pub(super) struct Script {
    set_up: Vec<String>,
    /// The names of the [`STEPS`], each with its zero byte. They are empty if the steps are parsed
    /// every time, so that no SQL can replace them.
    steps: Vec<Vec<u8>>,
    /// Whether the server has the named steps, and a receipt.
    pub(super) is_prepared: bool,
    /// A holder has closed all its statements, whatever answers that are still to come may say.
    is_forgotten: bool,
    check: Vec<u8>,
    /// Whether the server is known to have the statement of that name.
    pub(super) has_check: bool,
    /// The names of the last reset's receipt and of the present one's.
    receipts: [Vec<u8>; 2],
}

impl Script {
    /// `None` if the set-up cannot be repeated ahead of a request.
    pub(super) fn new(set_up: SetUp, names: &Names, keeps_steps: bool) -> Option<Self> {
        let step = |nth| match keeps_steps {
            true => names.own(&format!("reset{nth}")),
            false => vec![0],
        };
        Some(Self {
            set_up: set_up.0?,
            steps: (0..STEPS.len()).map(step).collect(),
            is_prepared: false,
            is_forgotten: false,
            check: names.own("check"),
            has_check: false,
            receipts: ["even", "odd"].map(|name| names.own(name)),
        })
    }

    /// How many of its statements a reset must find.
    fn named(&self) -> usize {
        self.steps.iter().filter(|name| name.len() > 1).count() + usize::from(self.has_check)
    }

    /// How many prepared statements of its own it has on the server.
    pub(super) fn prepared(&self) -> usize {
        usize::from(self.is_prepared && !self.is_forgotten) * (self.named() + 1)
    }

    /// Takes its statements to be gone from the server, and gives their names unless it has already.
    pub(super) fn forget_statements(&mut self) -> Vec<Vec<u8>> {
        let is_new = !std::mem::replace(&mut self.is_forgotten, true);
        let names = self.steps.iter().chain(&self.receipts).chain([&self.check]);
        names
            .filter(|name| is_new && name.len() > 1)
            .cloned()
            .collect()
    }

    /// Goes on to the next reset, for which the last one's receipt does not stand.
    pub(super) fn advance(&mut self) {
        self.receipts.reverse();
        if std::mem::take(&mut self.is_forgotten) {
            (self.is_prepared, self.has_check) = (false, false);
        }
    }

    pub(super) fn reset(&self, reset: Reset, out: &mut BytesMut) {
        self.receipts.iter().for_each(|name| close(out, name));
        let step = |out: &mut BytesMut, nth: usize, arguments: &[&str]| match &*self.steps[nth] {
            [0] => run(out, STEPS[nth], arguments),
            name => execute(out, name, arguments),
        };
        // To parse the query takes a snapshot, after which no isolation level can be chosen.
        run(out, BEGIN, &[]);
        if !self.is_prepared {
            let named = (self.steps.iter().zip(STEPS)).filter(|(name, _)| name.len() > 1);
            for (name, sql) in named {
                close(out, name);
                parse(out, name, sql);
            }
        }
        if reset.only_sequences {
            step(out, SEQUENCES, &[]);
        } else {
            (0..FINISH).for_each(|nth| step(out, nth, &[]));
            let expected = (reset.statements + self.named()).to_string();
            step(out, FINISH, &[&fastrand::f64().to_string(), &expected]);
            if reset.discards_plans {
                run(out, "DISCARD PLANS", &[]);
            }
            self.set_up.iter().for_each(|sql| run(out, sql, &[]));
        }
        step(out, COMMIT, &[]);
        parse(out, &self.receipts[1], "");
    }

    pub(super) fn ask_for_receipt(&self, out: &mut BytesMut) {
        put(out, b'D', &[b"S", &self.receipts[1]]);
    }

    /// It follows a reset, which has shown that no SQL has replaced its statement.
    pub(super) fn check(&self, check: &Check, out: &mut BytesMut) {
        run(out, CHECK_SETTINGS, &[]);
        if !self.has_check {
            close(out, &self.check);
            parse(out, &self.check, Check::SQL);
        }
        let [names, written] = check.names();
        execute(out, &self.check, &[&names, &written]);
    }
}

/// `name` ends in its zero byte, here and below.
pub(super) fn close(out: &mut BytesMut, name: &[u8]) {
    put(out, b'C', &[b"S", name]);
}

fn parse(out: &mut BytesMut, name: &[u8], sql: &str) {
    put(out, b'P', &[name, sql.as_bytes(), b"\0\0\0"]);
}

fn run(out: &mut BytesMut, sql: &str, arguments: &[&str]) {
    parse(out, b"\0", sql);
    execute(out, b"\0", arguments);
}

/// Arguments and results are text.
fn execute(out: &mut BytesMut, name: &[u8], arguments: &[&str]) {
    let mut values = Vec::new();
    for argument in arguments {
        values.extend((argument.len() as u32).to_be_bytes());
        values.extend(argument.as_bytes());
    }
    let count = (arguments.len() as u16).to_be_bytes();
    put(out, b'B', &[b"\0", name, b"\0\0", &count, &values, b"\0\0"]);
    put(out, b'E', &[&[0; 5]]);
}
