//! Commands of many callers on one connection.
//!
//! The server runs one command at a time, so a slow one holds everybody up with or without this.
//! What must not share is a command that blocks, changes the connection, or has a large reply. A
//! reply's size shows only as it comes, so a command shares if its reply is always small, or if it
//! only reads and so can be given up and sent again alone.

use std::collections::VecDeque;
use std::io;
use std::task::{Context, Poll, ready};

use redis::{Arg, Cmd, RedisWrite};

use super::cluster::Cluster;
use super::exchange::{blame, lost, refusal};
use super::reply::{Part, ReplyReader};
use super::session::{Effect, name_of};
use super::stateless::{only_reads, reads_little, writes_with_small_reply};
use super::tree::Unread;
use super::wire::Wire;
use super::{Connection, Redis, command, large};
use crate::adapter::{Answer, Pipeline, Share, ShareContext, Sharing, WholeReply};
use crate::{Request, Value};

/// The most bytes of a command that shares, and of its reply.
const LARGEST_COMMAND: usize = 32 * 1024;
pub(super) const LARGEST_REPLY: usize = 256 * 1024;

impl Share<Connection> for Redis {
    fn sharing(&self) -> Sharing {
        Sharing::Always
    }

    fn may_share(&self, request: &Request, _: &ShareContext<'_>) -> bool {
        let body = match request.body_bytes() {
            None if request.has_body() => return false,
            body => body.map_or(0, <[u8]>::len),
        };
        let size = |value: &Value| match value {
            Value::Bytes(bytes) => bytes.len(),
            other => other.as_str().map_or(8, str::len),
        };
        let arguments: usize = request.arguments().iter().map(size).sum();
        let mut buffer = Default::default();
        let name = name_of(request.what(), &mut buffer);
        request.what().len() + arguments + body <= LARGEST_COMMAND
            && request.metadata().is_empty()
            && request.key_columns().is_empty()
            && match only_reads(name) {
                true => !large::was_large(request),
                false => reads_little(name) || writes_with_small_reply(name),
            }
    }

    fn capacity(&self, connection: &Connection, request: &Request) -> usize {
        // Going alone, the request opens the link that it needs.
        let lacks_link = |cluster: &Cluster| {
            let mut command = command::parse(request.what()).ok()?;
            command::add_arguments(&mut command, request.arguments()).ok()?;
            Some(cluster.place_for(&command).is_none())
        };
        // That proxy closes the connection at a command that it does not support.
        match connection.identity.is_behind_strict_proxy
            || connection.cluster.as_deref().and_then(lacks_link) == Some(true)
        {
            true => 0,
            false => connection.reply_sizes.capacity(),
        }
    }

    fn pipeline<'a>(&'a self, connection: &'a mut Connection) -> Box<dyn Pipeline + 'a> {
        connection.session.may_block = false;
        let others = connection
            .cluster
            .as_ref()
            .map_or(0, |cluster| cluster.others.len());
        Box::new(Pipelined {
            connection,
            awaited: vec![0; 1 + others],
            command: Cmd::new(),
            queued: VecDeque::new(),
            reader: ReplyReader::default(),
            reply: WholeReply::default(),
            size: 0,
            has_given_up: false,
            failure: None,
        })
    }
}

struct Pipelined<'a> {
    connection: &'a mut Connection,
    /// Kept for its room.
    command: Cmd,
    queued: VecDeque<Queued>,
    /// How many of those each link has.
    awaited: Vec<u64>,
    /// These three are of the oldest command.
    reader: ReplyReader,
    reply: WholeReply,
    size: usize,
    /// A reply was too large. The reads behind it do not wait for the rest of that.
    has_given_up: bool,
    failure: Option<io::Error>,
}

struct Queued {
    /// See [`Cluster::place_for`].
    link: usize,
    /// Where it ends in all that its link has queued.
    end: u64,
    only_reads: bool,
    names_its_key: bool,
}

#[inline]
fn wire_at(connection: &mut Connection, link: usize) -> &mut Wire {
    match (link.checked_sub(1), &mut connection.cluster) {
        (Some(other), Some(cluster)) => &mut cluster.others[other].1.wire,
        _ => &mut connection.wire,
    }
}

impl Pipeline for Pipelined<'_> {
    fn send(&mut self, request: &Request) -> bool {
        let command = &mut self.command;
        command.clear();
        if command::parse_into(command, request.what()).is_err() {
            return false;
        }
        let names_its_key = command.args_iter().len() > 1;
        if command::add_arguments(command, request.arguments()).is_err() {
            return false;
        }
        let mut buffer = Default::default();
        let name = name_of(request.what(), &mut buffer);
        // With that option, it answers with the old value.
        let is_get =
            |word| matches!(word, Arg::Simple(word) if <[u8]>::eq_ignore_ascii_case(word, b"GET"));
        if let Some(body) = request.body_bytes() {
            command.write_arg(body);
        }
        if name == "SET" && command.args_iter().skip(3).any(is_get) {
            return false;
        }
        let cluster = self.connection.cluster.as_ref();
        let Some(link) = cluster.map_or(Some(0), |cluster| cluster.place_for(command)) else {
            return false;
        };
        let wire = wire_at(self.connection, link);
        wire.queue(command);
        self.awaited[link] += 1;
        self.queued.push_back(Queued {
            link,
            end: wire.queued(),
            only_reads: only_reads(name) || reads_little(name),
            names_its_key,
        });
        true
    }

    fn poll_answer(&mut self, cx: &mut Context<'_>) -> Poll<Answer> {
        if self.awaited.len() > 1 {
            (0..self.awaited.len()).for_each(|link| wire_at(self.connection, link).send(cx));
        }
        let link = self.queued.front().map_or(0, |oldest| oldest.link);
        let answer = match ready!(self.poll_reply(cx)) {
            Ok(answer) => answer,
            Err(error) => {
                let wire = wire_at(self.connection, link);
                let may_have_effect = |one: &Queued| !one.only_reads && one.end <= wire.written();
                let may_have_effect = self.queued.front().is_none_or(may_have_effect);
                (self.reader, self.reply) = Default::default();
                let cause = self.failure.get_or_insert(error);
                let cause = io::Error::new(cause.kind(), cause.to_string());
                Answer::Failed(lost(self.connection, may_have_effect, cause).into())
            }
        };
        self.awaited[link] -= u64::from(self.queued.pop_front().is_some());
        self.connection
            .reply_sizes
            .note(std::mem::take(&mut self.size));
        Poll::Ready(answer)
    }

    fn capacity(&self) -> usize {
        match self.has_given_up || self.connection.wire.is_retired() {
            true => 0,
            false => self.connection.reply_sizes.capacity(),
        }
    }
}

impl Pipelined<'_> {
    fn poll_reply(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<Answer>> {
        let Some(oldest) = self.queued.front() else {
            return Poll::Pending;
        };
        let wire = wire_at(self.connection, oldest.link);
        if self.has_given_up && oldest.only_reads {
            return Poll::Ready(Ok(Answer::Alone));
        }
        // What is left of the replies that were given up.
        while self.size == 0 && wire.owed() > self.awaited[oldest.link] {
            ready!(wire.poll_next(cx))?;
        }
        loop {
            let token = ready!(wire.poll_next(cx))?;
            self.size += super::tree::weight(&token);
            let part = match self.reader.push(token) {
                Err(Unread::Lost(error)) => return Poll::Ready(Err(error)),
                Ok(part) if self.size <= LARGEST_REPLY || !oldest.only_reads => part,
                _ => {
                    (self.reader, self.reply) = Default::default();
                    self.has_given_up = true;
                    return Poll::Ready(match oldest.only_reads {
                        true => Ok(Answer::Alone),
                        false => Err(super::resp::malformed()),
                    });
                }
            };
            match part {
                Part::None => {}
                Part::Item(item) => self.reply.items.push(item),
                Part::Nil => self.reply.metadata.push(("nil".into(), "true".into())),
                Part::Error(line) => {
                    if (self.connection.cluster.as_ref())
                        .is_some_and(|cluster| cluster.is_redirect(&line))
                    {
                        return Poll::Ready(Ok(Answer::Alone));
                    }
                    let error = refusal(self.connection, Effect::None, &line);
                    return Poll::Ready(Ok(Answer::Failed(
                        blame(error, oldest.names_its_key).into(),
                    )));
                }
            }
            if self.reader.is_done() {
                return Poll::Ready(Ok(Answer::Reply(std::mem::take(&mut self.reply))));
            }
        }
    }
}

impl Drop for Pipelined<'_> {
    fn drop(&mut self) {
        (0..self.awaited.len()).for_each(|link| wire_at(self.connection, link).shrink());
    }
}
