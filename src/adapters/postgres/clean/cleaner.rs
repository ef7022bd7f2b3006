//! When a reset goes among the driver's messages, and what becomes of its answers.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::BytesMut;
use tokio::time::Instant;

use super::proof::{Check, Prover};
use super::script::{self, AWAITED_RESET, Reset, Script, SetUp};
use super::usage::Usage;
use crate::adapter::Condition;
use crate::adapters::postgres::cache::Cache;
use crate::adapters::postgres::link::frame::{Names, field, first_column, put};
use crate::adapters::postgres::link::session::Session;

/// How long a session may go without a reset after the first return that a proof spared one. That
/// clears whatever ran under a proof that a migration had outdated.
const TRUST: Duration = Duration::from_millis(300);

/// Stands for some bytes, of which no others can be found that have it.
pub(crate) type Digest = [u8; 16];

pub(crate) struct Cleaner {
    usage: Usage,
    /// `None` until the set-up is complete, and for good if that cannot be repeated.
    script: Option<Script>,
    /// `reset = "always"`.
    takes_no_proof: bool,
    /// Every reset has the server plan its cached statements anew.
    keeps_no_plans: bool,
    /// The session's date settings while it is clean.
    dates: [Vec<u8>; 3],
    leftovers: Leftovers,
    /// The settings that a listener's client has been given since the last reset. The next client with
    /// the same ones needs neither that nor them.
    settings: Option<Digest>,
    /// One has run a proven write since then, which may have drawn from a sequence.
    has_drawn: bool,
    /// The answers that are not the driver's, each with the number of the driver's request whose
    /// answer it comes before.
    expected: VecDeque<(u64, Answer)>,
    /// `Some` while the first of `expected` is a reset's.
    unconfirmed: Option<Box<Unconfirmed>>,
    /// The driver has sent a part of a request.
    in_request: bool,
}

/// What earlier holders have left in the session.
#[derive(Clone, Copy)]
enum Leftovers {
    Nothing,
    /// Nothing, by proofs that are trusted until then.
    Spared(Instant),
    Owed {
        discards_plans: bool,
    },
}

enum Answer {
    Reset,
    /// All up to the ReadyForQuery of a reset that has its own Sync.
    Rest(Option<Check>),
    Receipt,
}

struct Unconfirmed {
    reset: Reset,
    /// All that has followed the reset, to be sent again if the server skips it.
    behind: BytesMut,
    /// How many Syncs are in that.
    syncs: usize,
    /// The session's count before it.
    executions: u64,
    stage: Stage,
    is_second_try: bool,
}

enum Stage {
    /// Becomes `Committed`, or on a failure `Skipping`.
    Sent,
    /// The receipt's answer ends it.
    Committed,
    /// So many more ReadyForQuery answer what was skipped. Becomes `Clearing`.
    Skipping(usize),
    /// An awaited reset is under way. With the messages that close the statements it names.
    /// Becomes `Sent`.
    Clearing(BytesMut),
}

impl Cleaner {
    pub(crate) fn new(
        prover: Arc<Prover>,
        cache: &Cache,
        takes_no_proof: bool,
        plans_hold_state: bool,
    ) -> Self {
        Self {
            usage: Usage::new(prover, cache),
            script: None,
            takes_no_proof,
            keeps_no_plans: takes_no_proof || plans_hold_state,
            dates: Default::default(),
            leftovers: Leftovers::Nothing,
            settings: None,
            has_drawn: false,
            expected: VecDeque::new(),
            unconfirmed: None,
            in_request: false,
        }
    }

    pub(crate) fn condition(&self) -> Condition {
        self.usage.condition()
    }

    /// How many named statements the server should have.
    pub(crate) fn prepared(&self) -> usize {
        self.usage.prepared() + self.script.as_ref().map_or(0, Script::prepared)
    }

    /// Whether the reset after the present holder must.
    pub(crate) fn discards_plans(&self) -> bool {
        self.keeps_no_plans || self.usage.trace.has_changed_dates
    }

    /// The date settings of a clean session, unless the present holder has chosen others.
    pub(crate) fn given_dates(&self) -> Option<&[Vec<u8>; 3]> {
        (!self.usage.trace.has_changed_dates).then_some(&self.dates)
    }

    /// Takes the session to be clean. `set_up` comes with the first call.
    pub(crate) fn mark_clean(&mut self, set_up: Option<SetUp>, names: &Names, session: &Session) {
        if let Some(set_up) = set_up {
            self.script = Script::new(set_up, names, !self.takes_no_proof);
        }
        self.usage.forget();
        self.dates.clone_from(&session.dates);
        (self.leftovers, self.settings, self.has_drawn) = (Leftovers::Nothing, None, false);
    }

    /// For a holder to whom what clients have left, by proofs, is not nothing.
    fn owe_reset(&mut self) {
        if !matches!(self.leftovers, Leftovers::Owed { .. }) {
            let discards_plans = self.keeps_no_plans;
            self.leftovers = Leftovers::Owed { discards_plans };
        }
    }

    /// Takes the connection back from its holder, unless its reset must be awaited.
    pub(crate) fn release(&mut self, session: &Session, out: &mut BytesMut) -> bool {
        let (Usage { trace, prover, .. }, now) = (&self.usage, Instant::now());
        if !trace.is_used {
            return true;
        }
        let can_go_ahead = self.unconfirmed.is_none() && prover.trusts_resets(now);
        let Some(script) = self.script.as_ref().filter(|_| can_go_ahead) else {
            return false;
        };
        let (is_proven, check) = match &*trace.queries {
            _ if self.takes_no_proof => (false, None),
            _ if trace.is_unknown => (false, prover.due_check(now, script.has_check)),
            [] => (true, None),
            queries => prover.judge(queries, now, script.has_check),
        };
        self.leftovers = match self.leftovers {
            _ if !is_proven => Leftovers::Owed {
                discards_plans: self.discards_plans(),
            },
            Leftovers::Nothing if !trace.queries.is_empty() || self.settings.is_some() => {
                Leftovers::Spared(now + TRUST)
            }
            leftovers => leftovers,
        };
        self.has_drawn |= trace.queries.iter().any(|one| one.writes);
        self.usage.forget();
        if check.is_some() && !self.in_request {
            self.reset_alone(check, session, out);
        }
        true
    }

    /// Whether time alone may make a reset due. While a holder uses the session, its return does.
    pub(crate) fn awaits_tick(&self) -> bool {
        !matches!(self.leftovers, Leftovers::Nothing) && !self.usage.trace.is_used
    }

    /// Whether a reset must come next. No holder has begun to use the session then.
    fn is_due(&self) -> bool {
        let is_free = !self.usage.trace.is_used && !self.in_request && self.unconfirmed.is_none();
        is_free
            && match self.leftovers {
                Leftovers::Nothing => false,
                Leftovers::Spared(until) => until <= Instant::now(),
                Leftovers::Owed { .. } => true,
            }
    }

    /// Sends a reset that is due and has had no request to go with.
    pub(crate) fn tick(&mut self, session: &Session, out: &mut BytesMut) {
        if self.is_due() {
            self.reset_alone(None, session, out);
        }
    }

    fn reset_alone(&mut self, check: Option<Check>, session: &Session, out: &mut BytesMut) {
        self.reset(session, out);
        self.send(true, out, |script, out| {
            if let (Some(script), Some(check)) = (script, &check) {
                script.check(check, out);
            }
            put(out, b'S', &[]);
        });
        (self.expected).push_back((session.requests(), Answer::Rest(check)));
    }

    fn reset(&mut self, session: &Session, out: &mut BytesMut) {
        let leftovers = std::mem::replace(&mut self.leftovers, Leftovers::Nothing);
        let discards_plans =
            matches!(leftovers, Leftovers::Owed { discards_plans } if discards_plans);
        self.settings = None;
        self.send_reset(discards_plans, false, session, out);
    }

    fn send_reset(
        &mut self,
        discards_plans: bool,
        only_sequences: bool,
        session: &Session,
        out: &mut BytesMut,
    ) {
        let Some(script) = &mut self.script else {
            return;
        };
        let reset = Reset {
            statements: self.usage.prepared(),
            discards_plans,
            only_sequences,
        };
        self.has_drawn = false;
        script.advance();
        script.reset(reset, out);
        self.expected.push_back((session.requests(), Answer::Reset));
        self.unconfirmed = Some(Box::new(Unconfirmed {
            reset,
            behind: BytesMut::new(),
            syncs: 0,
            executions: session.executions,
            stage: Stage::Sent,
            // To clear the session step by step would take the client's settings too.
            is_second_try: only_sequences,
        }));
    }

    /// Passes on a message of the driver's, which `write` writes, behind whatever must precede it.
    pub(crate) fn outgoing(
        &mut self,
        (tag, body): (u8, &[u8]),
        session: &Session,
        out: &mut BytesMut,
        write: impl FnOnce(&mut BytesMut),
    ) {
        let begins_request = !self.in_request && !matches!(tag, b'd' | b'c' | b'f' | b'X');
        if !self.usage.trace.is_used && (self.settings.is_some() || self.has_drawn) {
            self.owe_reset();
        }
        if begins_request && self.unconfirmed.is_some() {
            self.send(false, out, |script, out| {
                script.inspect(|script| script.ask_for_receipt(out));
            });
            self.expected
                .push_back((session.requests(), Answer::Receipt));
        } else if begins_request && self.is_due() {
            self.reset(session, out);
        }
        self.in_request = !matches!(tag, b'S' | b'Q' | b'F' | b'd' | b'c' | b'f');
        self.usage.sent(session.requests(), tag, body);
        self.send(tag == b'S', out, |_, out| write(out));
    }

    fn send(
        &mut self,
        syncs: bool,
        out: &mut BytesMut,
        write: impl FnOnce(Option<&Script>, &mut BytesMut),
    ) {
        let start = out.len();
        write(self.script.as_ref(), out);
        if let Some(unconfirmed) = &mut self.unconfirmed {
            unconfirmed.behind.extend_from_slice(&out[start..]);
            unconfirmed.syncs += usize::from(syncs);
            if matches!(unconfirmed.stage, Stage::Skipping(_) | Stage::Clearing(_)) {
                out.truncate(start);
            }
        }
    }

    /// Notes the beginning of a message that goes to the driver.
    pub(crate) fn passed(&mut self, session: &Session, tag: u8, head: &[u8]) {
        self.usage.received(session.answered, tag, head);
        // The server reports a setting before it is ready, but only if it differs from the last report.
        let trace = &mut self.usage.trace;
        if tag == b'Z' && trace.is_used && !trace.is_relayed && session.dates != self.dates {
            (trace.has_changed_dates, trace.is_unknown) = (true, true);
        }
    }

    pub(crate) fn expects_any(&self) -> bool {
        !self.expected.is_empty()
    }

    /// Whether the server's next message is for [`incoming`](Self::incoming).
    pub(crate) fn is_next(&self, session: &Session) -> bool {
        (self.expected.front()).is_some_and(|(before, _)| *before <= session.answered)
    }

    /// Takes a message that answers one of its own. After an error the connection is of no use.
    pub(crate) fn incoming(
        &mut self,
        (tag, body): (u8, &[u8]),
        session: &mut Session,
        out: &mut BytesMut,
    ) -> io::Result<()> {
        if tag == b'S' {
            session.note_setting(body);
        }
        let Some((_, answer)) = self.expected.front_mut() else {
            return Ok(());
        };
        let is_over = match (answer, tag) {
            (Answer::Reset, _) => self.follow_reset((tag, body), session, out)?,
            (Answer::Receipt, b'E') => return Err(failure(body)),
            (Answer::Receipt, _) => tag == b'n',
            (Answer::Rest(Some(check)), b'D') => {
                first_column(body).inspect(|row| check.refute(row));
                false
            }
            (Answer::Rest(check), b'E') => {
                check.take().into_iter().for_each(Check::fail);
                false
            }
            (Answer::Rest(_), _) => tag == b'Z',
        };
        if is_over && let Some((_, Answer::Rest(Some(check)))) = self.expected.pop_front() {
            check.conclude();
            (self.script.iter_mut()).for_each(|script| script.has_check = true);
        }
        Ok(())
    }

    /// Says whether the reset has succeeded. One that fails has run nothing behind it, so the session
    /// is cleared step by step, and then all is sent once more.
    fn follow_reset(
        &mut self,
        (tag, body): (u8, &[u8]),
        session: &mut Session,
        out: &mut BytesMut,
    ) -> io::Result<bool> {
        let (Some(this), Some(script)) = (&mut self.unconfirmed, &mut self.script) else {
            return Ok(true);
        };
        match (&mut this.stage, tag) {
            (Stage::Sent, b'C') if body == b"COMMIT\0" => this.stage = Stage::Committed,
            (Stage::Committed, b'1') => {
                (script.is_prepared, self.unconfirmed) = (true, None);
                return Ok(true);
            }
            (Stage::Sent | Stage::Committed, b'E') if !this.is_second_try => {
                put(out, b'S', &[]);
                this.stage = Stage::Skipping(this.syncs + 1);
            }
            (Stage::Sent | Stage::Committed | Stage::Clearing(_), b'E') => {
                session.executions = this.executions;
                self.usage.prover.distrust_resets();
                return Err(failure(body));
            }
            (Stage::Skipping(1), b'Z') => {
                let rollback: &[u8] = if body == b"I" { b"" } else { b"ROLLBACK;" };
                put(out, b'Q', &[rollback, AWAITED_RESET.as_bytes(), b"\0"]);
                this.stage = Stage::Clearing(BytesMut::new());
            }
            (Stage::Skipping(left), b'Z') => *left -= 1,
            (Stage::Clearing(closes), b'D') => {
                if let Some(name) = first_column(body) {
                    script::close(closes, &[name, b"\0"].concat());
                }
            }
            (Stage::Clearing(closes), b'Z') => {
                out.extend_from_slice(closes);
                script.is_prepared = false;
                script.reset(this.reset, out);
                out.extend_from_slice(&this.behind);
                (this.stage, this.is_second_try) = (Stage::Sent, true);
            }
            _ => {}
        }
        Ok(false)
    }
}

/// For a holder that is a listener's client.
impl Cleaner {
    /// Sends the reset that is due before its first message, which must follow. Says whether the session
    /// has its `settings` already.
    pub(crate) fn admit_client(
        &mut self,
        settings: Option<Digest>,
        session: &Session,
        out: &mut BytesMut,
    ) -> bool {
        if self.settings.is_some() && self.settings != settings {
            self.owe_reset();
        }
        if self.is_due() {
            self.reset(session, out);
            self.in_request = true;
        } else if self.has_drawn {
            self.send_reset(false, true, session, out);
            self.in_request = true;
        }
        let trace = &mut self.usage.trace;
        (trace.is_used, trace.is_relayed) = (true, true);
        std::mem::replace(&mut self.settings, settings) == settings
    }

    /// While it is muted, no statement counts as the holder's.
    pub(crate) fn mute(&mut self, is_muted: bool) {
        self.usage.trace.is_muted = is_muted;
    }

    /// Whether it can have left nothing in the session but the last values of sequences.
    pub(crate) fn is_proven(&self) -> bool {
        let Usage { trace, prover, .. } = &self.usage;
        let is_proven = || !self.takes_no_proof && prover.proves(&trace.queries, Instant::now());
        !trace.is_unknown && (trace.queries.is_empty() || is_proven())
    }

    /// Takes the reset's own statements to be gone from the server, and gives their names.
    pub(crate) fn forget_own_statements(&mut self) -> Vec<Vec<u8>> {
        (self.script.as_mut()).map_or(Vec::new(), Script::forget_statements)
    }

    /// Hears that every named statement is gone, and says whether the driver had one.
    pub(crate) fn lose_statements(&mut self) -> bool {
        self.forget_own_statements();
        self.usage.lose_statements()
    }
}

/// The server's words may quote `on_connect`, which may hold a secret.
fn failure(fields: &[u8]) -> io::Error {
    let sqlstate = String::from_utf8_lossy(field(fields, b'C').unwrap_or_default());
    tollgate_actors::log!(warn, %sqlstate, "a session could not be reset");
    io::Error::other(format!(
        "the session could not be reset (SQLSTATE {sqlstate})"
    ))
}
