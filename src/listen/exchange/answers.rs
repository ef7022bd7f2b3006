//! What becomes of the server's messages.

use bytes::BytesMut;

use super::{Exchange, Exposed, Name, SinceListen, Step, defaults};
use crate::listen::message::End;
use crate::listen::session::Session;
use crate::listen::text::Effect;
use crate::postgres::relay::{HEADER, Relay, field, is_fatal, put};

/// The server's own error for a statement whose columns have changed, by which drivers know to prepare
/// it again.
const OUTDATED: &[u8] =
    b"SERROR\0VERROR\0C0A000\0Mcached plan must not change result type\0RRevalidateCachedQuery\0\0";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Answered {
    InPart,
    /// The last request is. If that was the client's, it is owed the [`ready`](Exchange::ready).
    All,
}

impl Exchange {
    /// Takes the server's next message, and writes to `out` what the client is to get.
    pub(crate) fn answer(
        &mut self,
        message: &[u8],
        session: &mut Session,
        relay: &mut Relay<'_>,
        out: &mut BytesMut,
    ) -> Result<Answered, End> {
        let (tag, body) = (message[0], &message[HEADER..]);
        let is_own = matches!(self.steps.front(), Some(Step::Own | Step::OwnRequest));
        let passes = match tag {
            b'E' if is_fatal(body) => return Err(End::Failed(body.into())),
            b'E' => {
                return self
                    .failed(body, session, relay, out)
                    .map(|()| Answered::InPart);
            }
            b'Z' => {
                self.status = body.first().copied().unwrap_or(b'I');
                self.steps.pop_front();
                if self.is_at_rest() {
                    return Ok(Answered::All);
                }
                if !is_own {
                    self.ready(session, relay, out);
                }
                false
            }
            // What differs is reported before the ReadyForQuery.
            b'S' => false,
            b'A' => {
                let passes =
                    (session.channels.as_mut()).is_none_or(|all| all.passes(body, relay.process()));
                // A client knows its own by the id that it was given.
                let own = body.strip_prefix(&relay.process().to_be_bytes());
                own.filter(|_| passes)
                    .inspect(|rest| put(out, tag, &[&session.id, rest]));
                passes && own.is_none()
            }
            b'T' | b'D' | b'C' if self.is_in_insertion => {
                self.is_in_insertion = tag != b'C';
                false
            }
            b'D' if is_own => {
                self.rows.push(body.into());
                false
            }
            b'G' => {
                self.is_copying = true;
                true
            }
            b't' if matches!(self.steps.front(), Some(Step::Describe { .. })) => {
                body.clone_into(&mut self.parameters);
                false
            }
            b'1' | b'2' | b'3' | b'T' | b'n' | b'C' | b'I' | b's' => {
                if tag == b'C' {
                    self.completed(body, session, relay);
                }
                let is_over =
                    |step: &mut Step| !matches!(step, Step::Request(_) | Step::OwnRequest);
                match self.steps.pop_front_if(is_over) {
                    Some(step) => self.done(step, body, session, relay),
                    None => !is_own,
                }
            }
            _ => matches!(
                self.steps.front(),
                None | Some(
                    Step::Passed
                        | Step::Execute(_)
                        | Step::Request(_)
                        | Step::Parse(_)
                        | Step::Unnamed(..)
                )
            ),
        };
        if passes {
            out.extend_from_slice(message);
        }
        Ok(Answered::InPart)
    }

    /// Ends the answer to a request of the client's.
    pub(crate) fn ready(&mut self, session: &mut Session, relay: &Relay<'_>, out: &mut BytesMut) {
        self.has_changed_reading |= session.report(relay.reports(), out);
        put(out, b'Z', &[&[self.status]]);
        if self.status == b'I' && self.is_at_rest() {
            self.portals.clear();
        }
    }

    /// Says whether the answer is the client's.
    fn done(
        &mut self,
        step: Step,
        body: &[u8],
        session: &mut Session,
        relay: &mut Relay<'_>,
    ) -> bool {
        match step {
            Step::Passed
            | Step::Execute(_)
            | Step::Parse(_)
            | Step::Unnamed(..)
            | Step::Close(..) => return true,
            Step::Describe { name, shared } => self.described(name, shared, body, session, relay),
            _ => {}
        }
        false
    }

    fn described(
        &mut self,
        name: Name,
        shared: Name,
        columns: &[u8],
        session: &mut Session,
        relay: &mut Relay<'_>,
    ) {
        let statement = session.statements.get_mut(&name);
        // The client may have closed it meanwhile, and given its name to another.
        let Some(statement) =
            statement.filter(|one| one.fresh.as_ref().is_none_or(|fresh| *fresh == shared))
        else {
            return relay.statements().unwanted.push(shared);
        };
        let columns = statement.columns(columns);
        statement.fresh = None;
        if statement.described.is_none() {
            statement.describe(&self.parameters, columns);
            self.accepted.push(statement.sql().into());
        }
        let is_the_same = statement
            .described
            .is_some_and(|first| first.columns == columns);
        match statement.key(&self.reading).filter(|_| is_the_same) {
            Some(key) => relay.statements().insert(key, shared),
            None => {
                relay.statements().unwanted.push(shared);
                self.outdated = Some(name);
            }
        }
    }

    fn completed(&mut self, tag: &[u8], session: &mut Session, relay: &mut Relay<'_>) {
        let is_query = matches!(self.steps.front(), Some(Step::Request(_)));
        let Some(Step::Execute(running) | Step::Request(running)) = self.steps.front_mut() else {
            return;
        };
        self.since_listen = match (self.since_listen, tag) {
            (SinceListen::NoListen, b"LISTEN\0") => SinceListen::Nothing,
            (SinceListen::Nothing, b"COMMIT\0") => SinceListen::Commit,
            (SinceListen::Commit, _) => SinceListen::StatementAfterCommit,
            (since, _) => since,
        };
        match tag {
            b"SET\0" | b"RESET\0" | b"PREPARE\0" | b"DEALLOCATE\0" => running.seen += 1,
            b"DEALLOCATE ALL\0" | b"DISCARD ALL\0" => {
                self.has_discarded |=
                    is_query && tag == b"DISCARD ALL\0" && session.defaults.digest.is_some();
                session.statements.clear();
                self.exposed.clear();
                return relay.lose_statements();
            }
            _ => return self.is_lasting |= tag == b"LOAD\0",
        }
        match running
            .text
            .as_ref()
            .and_then(|text| text.effects.get(running.seen - 1))
        {
            Some(Effect::Reset(reset)) => {
                self.is_in_insertion =
                    running.has_insertions && defaults::lost(reset, session).next().is_some();
            }
            Some(Effect::Prepare(name)) => _ = self.exposed.insert(name[..].into(), Exposed::Whole),
            Some(Effect::Deallocate(name)) => {
                session.statements.remove(name);
                self.exposed.insert(name[..].into(), Exposed::Perhaps);
            }
            _ => {}
        }
    }

    fn failed(
        &mut self,
        fields: &[u8],
        session: &mut Session,
        relay: &mut Relay<'_>,
        out: &mut BytesMut,
    ) -> Result<(), End> {
        (self.is_copying, self.is_in_insertion) = (false, false);
        let is_request = |step: &Step| matches!(step, Step::Request(_) | Step::OwnRequest);
        let end = self.steps.iter().position(is_request);
        match self.steps.front() {
            Some(Step::Own | Step::OwnRequest) => match end.map(|end| &self.steps[end]) {
                Some(Step::OwnRequest) => drop(self.failure.get_or_insert_with(|| fields.into())),
                // The client's settings cannot be made here. Nothing of its own has run.
                _ => return Err(End::Failed(fields.into())),
            },
            Some(Step::Outdated) if field(fields, b'C') == Some(b"42601") => {
                put(out, b'E', &[OUTDATED])
            }
            _ => put(out, b'E', &[fields]),
        }
        self.is_skipping |= end.is_none() && self.is_open;
        if let Some(Step::Unnamed(_, before)) = self.steps.front_mut() {
            // The server drops the old one before it parses the new.
            *before = None;
        }
        let skipped = Vec::from_iter(self.steps.drain(..end.unwrap_or(self.steps.len())));
        let mut skipped = skipped.into_iter().rev();
        skipped.try_for_each(|step| self.undo(step, session, relay))
    }

    fn undo(
        &mut self,
        step: Step,
        session: &mut Session,
        relay: &mut Relay<'_>,
    ) -> Result<(), End> {
        let statements = &mut session.statements;
        match step {
            Step::Describe { name, shared } => {
                if let Some(statement) = statements.get_mut(&name) {
                    statement.fresh.take_if(|fresh| *fresh == shared);
                }
                relay.statements().unwanted.push(shared);
            }
            Step::Parse(name) => {
                statements.remove(&name);
                self.exposed
                    .entry(name)
                    .and_modify(|exposed| *exposed = Exposed::Perhaps);
            }
            Step::Unnamed(nth, before) => {
                let next = self.steps.iter_mut().find_map(|step| match step {
                    Step::Unnamed(later, was) if *later == nth + 1 => Some(was),
                    _ => None,
                });
                match next {
                    Some(was) => *was = before,
                    // The change before it is the latest again.
                    None if nth == self.unnamed_changes => {
                        (statements.unnamed, self.has_unnamed) = (before, false);
                        self.unnamed_changes -= 1;
                    }
                    None => {}
                }
            }
            Step::ReparseUnnamed => self.has_unnamed = false,
            Step::Close(name, Some(mut statement)) => {
                statement.fresh = None;
                statements.insert(&name, *statement)?;
            }
            Step::Expose(name, before) => _ = self.exposed.insert(name, before),
            Step::CloseResets(name) => self.resets.push(name),
            Step::CloseUnwanted(name) => relay.statements().unwanted.push(name),
            _ => {}
        }
        Ok(())
    }
}
