//! One client's messages on one connection: what goes to the server for each, and what becomes of each
//! answer. It does no I/O.
//!
//! Every message that the server will answer leaves a [`Step`] in a queue. After an error the server skips
//! all up to the next Sync, and those steps are undone.

mod answers;
mod defaults;
mod naming;
mod own;

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

pub(super) use self::answers::Answered;
use self::naming::Exposed;
use super::message::{End, Frame, Message, Refusal, UNNAMED, arguments};
use super::session::Session;
use super::statements::Statement;
use super::text::{Text, customs};
use crate::postgres::relay::{Digest, Relay};

/// A statement's name, with its zero byte.
type Name = Box<[u8]>;

/// The answer that a message is owed.
enum Step {
    /// The client's Bind, Describe or Close.
    Passed,
    Execute(Running),
    /// A Query, FunctionCall or Sync.
    Request(Running),
    Parse(Name),
    /// A Parse or Close of the unnamed statement: the count of its changes so far, and what it was before.
    Unnamed(u64, Option<Box<Statement>>),
    Close(Name, Option<Box<Statement>>),

    // These are sent for the sake of a message of the client's, which gets their errors.
    Helper,
    ReparseUnnamed,
    /// A Parse or Close under the client's own name, and what the server had there before.
    Expose(Name, Exposed),
    Describe {
        name: Name,
        shared: Name,
    },
    CloseUnwanted(Name),
    CloseResets(Vec<u8>),
    /// A Parse that cannot succeed, in the place of a statement that would not be what it was.
    Outdated,

    // These the client knows nothing of.
    Own,
    OwnRequest,
}

#[derive(Default)]
struct Running {
    text: Option<Arc<Text>>,
    /// How many of its effects the server has reported.
    seen: usize,
    /// Each `RESET` of a start-up setting in it is followed by a statement that makes that again.
    has_insertions: bool,
}

impl Running {
    fn of(text: Option<Arc<Text>>, has_insertions: bool) -> Self {
        Self {
            text,
            seen: 0,
            has_insertions,
        }
    }
}

/// Which statements some messages have changed, unless the server skips them.
#[derive(Clone, Copy, Default)]
struct Changes {
    named: bool,
    unnamed: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum SinceListen {
    NoListen,
    Nothing,
    Commit,
    /// The client may count on having missed nothing since that.
    StatementAfterCommit,
}

pub(super) struct Exchange {
    steps: VecDeque<Step>,
    /// What the last ReadyForQuery has said.
    pub(super) status: u8,
    /// Messages have been sent that no Sync or Query has ended.
    is_open: bool,
    /// Some of them are the client's.
    is_clients_open: bool,
    /// One of them is a Bind or Execute.
    has_run: bool,
    /// The server may be keeping their answers back.
    needs_flush: bool,
    /// The server ignores all up to the next Sync.
    is_skipping: bool,
    /// Nothing more is sent until every step is answered.
    is_held: bool,
    is_copying: bool,
    /// A message has followed the reset.
    has_begun: bool,

    /// That of the client's settings when it got the connection.
    reading: Digest,
    /// The server's unnamed statement is the client's, or neither has one.
    has_unnamed: bool,
    unnamed_changes: u64,
    /// Of the open batch, and of earlier ones that are not all answered.
    changes: [Changes; 2],
    exposed: HashMap<Name, Exposed>,
    /// The reset's statements that it takes to be closed, and that are not yet.
    resets: Vec<Vec<u8>>,
    /// Those whose statement has a text that matters.
    portals: HashMap<Name, Arc<Text>>,
    /// The body of the last ParameterDescription.
    parameters: Vec<u8>,
    /// The statement whose columns have just turned out to differ.
    outdated: Option<Name>,
    /// The texts that the server has accepted, for the listener to remember.
    pub(super) accepted: Vec<Vec<u8>>,

    /// The answer under way is that of a statement that has been put into the client's Query.
    is_in_insertion: bool,
    /// A Query's `DISCARD ALL` has taken the start-up settings away.
    has_discarded: bool,
    /// Its statements may have been read under other settings than it came with.
    pub(super) has_changed_reading: bool,
    /// The open transaction may change the channels.
    pub(super) listens: bool,
    /// What has followed a `LISTEN`.
    pub(super) since_listen: SinceListen,
    /// See [`Text::ends_turn`].
    pub(super) ends_turn: bool,
    /// The session has state that cannot be asked for.
    pub(super) is_lasting: bool,
    /// The next request is to be the last before the connection is offered to others.
    pub(super) is_overdue: bool,

    /// The bodies of the rows, and of the first error, that statements of the listener's own have had.
    pub(super) rows: Vec<Vec<u8>>,
    pub(super) failure: Option<Vec<u8>>,
}

impl Exchange {
    pub(super) fn new(session: &Session) -> Self {
        Self {
            steps: VecDeque::new(),
            status: b'I',
            is_open: false,
            is_clients_open: false,
            has_run: false,
            needs_flush: false,
            is_skipping: false,
            is_held: false,
            is_copying: false,
            has_begun: false,
            reading: session.settings.reading,
            has_unnamed: false,
            unnamed_changes: 0,
            changes: Default::default(),
            exposed: HashMap::new(),
            resets: Vec::new(),
            portals: HashMap::new(),
            parameters: Vec::new(),
            outdated: None,
            accepted: Vec::new(),
            is_in_insertion: false,
            has_discarded: false,
            has_changed_reading: false,
            listens: false,
            since_listen: SinceListen::NoListen,
            ends_turn: false,
            is_lasting: false,
            is_overdue: false,
            rows: Vec::new(),
            failure: None,
        }
    }

    /// Whether every request is whole and answered.
    pub(super) fn is_at_rest(&self) -> bool {
        self.steps.is_empty() && !self.is_open
    }

    /// Whether a Sync would bring it to rest, and end nothing that the client has run. Some drivers
    /// prepare a statement with a Flush, and send no Sync until they use it.
    pub(super) fn can_rest(&self) -> bool {
        !self.is_running() && !self.has_run
    }

    /// Whether the client is between transactions, or has only prepared one.
    pub(super) fn is_idle(&self) -> bool {
        self.steps.is_empty() && !self.has_run && !self.is_skipping && self.status == b'I'
    }

    /// Whether the connection can go back to its pool as it is.
    pub(super) fn is_tidy(&self) -> bool {
        self.is_at_rest() && self.exposed.is_empty() && self.has_begun
    }

    /// Whether nothing happens until the client sends more.
    pub(super) fn awaits_client(&self) -> bool {
        self.is_copying || self.needs_flush || self.steps.is_empty()
    }

    /// Whether a message of the client's is unanswered.
    pub(super) fn is_running(&self) -> bool {
        !self
            .steps
            .iter()
            .all(|step| matches!(step, Step::Own | Step::OwnRequest))
    }

    /// Whether the rows that come next are the client's.
    pub(super) fn passes_rows(&self) -> bool {
        matches!(
            self.steps.front(),
            Some(Step::Execute(_) | Step::Request(_))
        ) && !self.is_in_insertion
    }

    /// Takes the client's next message, unless that must wait for answers and be offered again.
    pub(super) fn offer(
        &mut self,
        frame: Frame<'_>,
        session: &mut Session,
        relay: &mut Relay<'_>,
    ) -> Result<bool, End> {
        let Frame { message, tag, body } = frame;
        if self.is_copying {
            return self.offer_in_copy(frame, relay);
        }
        if self.steps.is_empty() {
            self.changes[1] = Changes::default();
        } else if self.is_held || self.depends_on_earlier(message) {
            return Ok(self.hold(relay));
        }
        self.is_held = false;
        if message.ends_request() && self.is_skipping && !self.is_clients_open {
            // What went ahead of it has failed.
            session.statements.unnamed.take_if(|_| tag == b'Q');
            self.has_unnamed = false;
            self.end_request(relay, b'S', &[], Running::default());
            return Ok(true);
        }
        if !std::mem::replace(&mut self.has_begun, true) && tag != b'Q' {
            // An earlier holder's may still be there.
            self.send(relay, b'C', b"S\0", Step::Own);
        }
        let is_taken = match message {
            Message::Sync => {
                self.end_request(relay, tag, body, Running::default());
                return Ok(true);
            }
            Message::Terminate if self.steps.is_empty() => return Err(End::Silent),
            // Its copy may be about to begin, or may have failed.
            Message::Terminate | Message::CopyData | Message::CopyEnd => {
                return Ok(self.steps.is_empty() || self.hold(relay));
            }
            Message::Flush => {
                self.flush(relay);
                return Ok(true);
            }
            _ if self.is_skipping => true,
            Message::Query { sql } => return self.query(frame, Text::of(sql), session, relay),
            Message::FunctionCall => return self.query(frame, None, session, relay),
            Message::Parse {
                name: UNNAMED,
                definition,
            } => {
                let statement = Statement::new(definition, &session.reports);
                self.expose(statement.text.as_deref(), session, relay);
                let step = self.change_unnamed(Some(statement), session);
                self.send(relay, tag, body, step);
                true
            }
            Message::Parse { name, definition } => {
                self.parse(name, definition, session, relay)?;
                true
            }
            Message::Bind {
                portal,
                name,
                arguments,
            } => self.bind(portal, name, arguments, session, relay),
            Message::DescribeStatement { name } => {
                let text = text_of(name, session);
                self.expose(text.as_deref(), session, relay);
                self.name_on_server(name, session, relay)
                    .map(|name| self.send(relay, tag, &[b"S", &*name].concat(), Step::Passed))
                    .is_some()
            }
            Message::CloseStatement { name } => {
                self.close(name, session, relay);
                true
            }
            Message::DescribePortal | Message::ClosePortal { .. } => {
                if let Message::ClosePortal { portal } = message {
                    self.portals.remove(significant(portal));
                }
                self.send(relay, tag, body, Step::Passed);
                true
            }
            Message::Execute { portal } => {
                let text = self.portals.get(significant(portal)).cloned();
                let is_barrier = text
                    .as_deref()
                    .is_some_and(|text| self.will_run(text, session));
                self.send(
                    relay,
                    tag,
                    body,
                    Step::Execute(Running::of(text.clone(), false)),
                );
                text.inspect(|text| self.follow_resets(text, session, relay));
                if is_barrier {
                    self.hold(relay);
                }
                true
            }
        };
        self.is_clients_open |= is_taken;
        Ok(is_taken)
    }

    /// Whether it is not yet known which statement it means.
    fn depends_on_earlier(&self, message: Message<'_>) -> bool {
        let [own, earlier] = self.changes;
        match message {
            Message::Bind { name: UNNAMED, .. } | Message::DescribeStatement { name: UNNAMED }
                if earlier.unnamed && !own.unnamed =>
            {
                true
            }
            _ => earlier.named,
        }
    }

    fn change_unnamed(&mut self, statement: Option<Statement>, session: &mut Session) -> Step {
        (self.has_unnamed, self.unnamed_changes) = (true, self.unnamed_changes + 1);
        let before = std::mem::replace(&mut session.statements.unnamed, statement.map(Box::new));
        Step::Unnamed(self.unnamed_changes, before)
    }

    /// The server would ignore a Sync now, unless it has just failed. Without any, there is no doubt.
    fn offer_in_copy(&mut self, frame: Frame<'_>, relay: &mut Relay<'_>) -> Result<bool, End> {
        match frame.message {
            Message::Sync | Message::Flush => {}
            Message::CopyData => relay.put(frame.tag, frame.body),
            Message::CopyEnd => {
                relay.put(frame.tag, frame.body);
                (self.is_copying, self.needs_flush) = (false, self.is_open);
                self.hold(relay);
            }
            Message::Terminate => return Err(End::Silent),
            _ => {
                let message = format!(
                    "unexpected message of type {} during COPY from stdin",
                    char::from(frame.tag)
                );
                return Err(Refusal::violation(message).into());
            }
        }
        Ok(true)
    }

    /// A Query that the server skips gets no answer, so none is sent behind a step that could fail.
    fn query(
        &mut self,
        frame: Frame<'_>,
        text: Option<Arc<Text>>,
        session: &mut Session,
        relay: &mut Relay<'_>,
    ) -> Result<bool, End> {
        self.expose(text.as_deref(), session, relay);
        if self.is_open && !matches!(self.steps.back(), None | Some(Step::Own)) {
            return Ok(self.hold(relay));
        }
        let mut longer = None;
        if let Some(text) = &text {
            self.is_held = self.will_run(text, session);
            // They would be those of a later `EXECUTE`.
            self.is_lasting |= !text.naming_arguments.is_empty();
            longer = defaults::insert(frame.body, text, session)?;
        }
        if frame.tag == b'Q' {
            self.change_unnamed(None, session);
        }
        let running = Running::of(text, longer.is_some());
        self.end_request(
            relay,
            frame.tag,
            longer.as_deref().unwrap_or(frame.body),
            running,
        );
        Ok(true)
    }

    fn bind(
        &mut self,
        portal: &[u8],
        name: &[u8],
        values: &[u8],
        session: &mut Session,
        relay: &mut Relay<'_>,
    ) -> bool {
        let text = text_of(name, session);
        let is_preparing = || {
            self.steps
                .iter()
                .any(|step| matches!(step, Step::Describe { .. }))
        };
        if text.as_ref().is_some_and(|text| text.lists_statements) && is_preparing() {
            return self.hold(relay);
        }
        self.expose(text.as_deref(), session, relay);
        let Some(name) = self.name_on_server(name, session, relay) else {
            return false;
        };
        self.send(relay, b'B', &[portal, &name, values].concat(), Step::Passed);
        let Some(text) = text else {
            if !self.portals.is_empty() {
                self.portals.remove(significant(portal));
            }
            return true;
        };
        let names = text
            .naming_arguments
            .iter()
            .filter_map(|nth| arguments(values).nth(*nth)?);
        let names = names.flat_map(|name| customs(&String::from_utf8_lossy(name)).next());
        self.is_lasting |= !session.add_customs(names);
        self.portals.insert(significant(portal).into(), text);
        true
    }

    /// Says whether it is a barrier.
    fn will_run(&mut self, text: &Text, session: &mut Session) -> bool {
        self.is_lasting |= !session.add_customs(text.customs.iter().cloned()) || text.lasts;
        self.has_changed_reading |= text.changes_reading;
        self.listens |= text.listens;
        self.ends_turn |= text.ends_turn;
        text.is_barrier
    }

    fn send(&mut self, relay: &mut Relay<'_>, tag: u8, body: &[u8], step: Step) {
        match step {
            Step::Own => relay.put_own(tag, body),
            _ => relay.put(tag, body),
        }
        (self.is_open, self.needs_flush) = (true, true);
        self.has_run |= matches!(tag, b'B' | b'E') && !matches!(step, Step::Own);
        self.changes[0].named |= matches!(
            step,
            Step::Parse(_) | Step::Describe { .. } | Step::Close(..) | Step::Expose(..)
        );
        self.changes[0].unnamed |= matches!(step, Step::Unnamed(..) | Step::ReparseUnnamed);
        self.steps.push_back(step);
    }

    fn end_request(&mut self, relay: &mut Relay<'_>, tag: u8, body: &[u8], running: Running) {
        relay.put(tag, body);
        self.steps.push_back(Step::Request(running));
        self.close_batch();
        self.is_held |= self.listens || self.is_overdue || self.has_discarded;
    }

    fn close_batch(&mut self) {
        let own = std::mem::take(&mut self.changes[0]);
        self.changes[1].named |= own.named;
        self.changes[1].unnamed |= own.unnamed;
        (self.is_open, self.is_clients_open) = (false, false);
        (self.needs_flush, self.is_skipping, self.has_run) = (false, false, false);
    }

    fn flush(&mut self, relay: &mut Relay<'_>) {
        if std::mem::take(&mut self.needs_flush) {
            relay.put(b'H', &[]);
        }
    }

    /// Has every answer come before more is sent. Gives `false`, as for a message that is not taken.
    fn hold(&mut self, relay: &mut Relay<'_>) -> bool {
        self.flush(relay);
        self.is_held = true;
        false
    }
}

/// The part of a name that the server looks at.
fn significant(name: &[u8]) -> &[u8] {
    &name[..name.len().min(63)]
}

fn text_of(name: &[u8], session: &Session) -> Option<Arc<Text>> {
    match name {
        UNNAMED => session.statements.unnamed.as_ref()?.text.clone(),
        name => session.statements.get(name)?.text.clone(),
    }
}
