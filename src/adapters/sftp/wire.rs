//! Requests and their replies on one channel, any number at a time.
//!
//! All state is in the struct, so that a caller may be dropped at any await. `russh-sftp` forgets a
//! request that is dropped: a reset could neither wait for its end nor close the file that it opens.

use std::collections::HashMap;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker, ready};

use bytes::{Buf, Bytes, BytesMut};
use russh::ChannelStream;
use russh::client::Msg;
use tokio::io::{AsyncReadExt, AsyncWrite};

use super::packet::{self, Attributes, Field, INIT, Op, Reply, VERSION};
use crate::adapters::files::Fault;

/// Four times what OpenSSH sends at most.
const LONGEST_PACKET: usize = 1 << 20;

pub(super) struct Wire {
    stream: ChannelStream<Msg>,
    unsent: BytesMut,
    unread: BytesMut,
    last_id: u32,
    asked: HashMap<u32, Asked>,
    /// The handles that the server has given, and that it has not been asked to close.
    open: Vec<Bytes>,
    /// From the server's greeting, once that has come.
    extensions: Option<Vec<Bytes>>,
    /// Why the wire is of no more use.
    failure: Option<String>,
}

enum Asked {
    Waiting,
    /// Its reply is thrown away.
    Ignored,
    Answered(Reply),
}

/// A request that is on its way.
#[must_use]
pub(super) struct Ticket(u32);

impl Wire {
    pub(super) async fn greet(stream: ChannelStream<Msg>) -> Result<Self, Fault> {
        let mut wire = Self {
            stream,
            unsent: BytesMut::new(),
            unread: BytesMut::new(),
            last_id: 0,
            asked: HashMap::new(),
            open: Vec::new(),
            extensions: None,
            failure: None,
        };
        // The version stands where other packets have their id.
        packet::encode(&mut wire.unsent, INIT, 3, &[]);
        wire.run_until(|wire| wire.extensions.is_some()).await?;
        Ok(wire)
    }

    pub(super) fn offers(&self, extension: &[u8]) -> bool {
        (self.extensions.iter().flatten()).any(|name| name == extension)
    }

    /// Takes in what has come, without waiting, and fails if the link is known to be dead.
    pub(super) fn check(&mut self) -> Result<(), Fault> {
        let mut cx = Context::from_waker(Waker::noop());
        while self.failure.is_none()
            && let Poll::Ready(outcome) = self.poll_read(&mut cx)
        {
            self.failure = outcome.err();
        }
        (self.failure.clone()).map_or(Ok(()), |cause| Err(Fault::down(cause)))
    }

    /// Whether [`settle`](Self::settle) has nothing to do.
    pub(super) fn is_settled(&self) -> bool {
        let is_ignored = |asked| matches!(asked, &Asked::Ignored);
        self.open.is_empty() && self.unsent.is_empty() && self.asked.values().all(is_ignored)
    }

    /// Queues a request. It is sent at the next await of any reply.
    pub(super) fn ask(&mut self, op: Op, fields: &[Field]) -> Ticket {
        self.last_id = self.last_id.wrapping_add(1);
        packet::encode(&mut self.unsent, op as u8, self.last_id, fields);
        self.asked.insert(self.last_id, Asked::Waiting);
        Ticket(self.last_id)
    }

    pub(super) fn ask_about(&mut self, op: Op, what: &[u8]) -> Ticket {
        self.ask(op, &[Field::Text(what)])
    }

    pub(super) fn close(&mut self, handle: &[u8]) -> Ticket {
        if let Some(index) = self.open.iter().position(|open| open == handle) {
            self.open.swap_remove(index);
        }
        self.ask_about(Op::Close, handle)
    }

    /// For a request whose reply holds no handle, and decides nothing.
    pub(super) fn ignore(&mut self, ticket: Ticket) {
        if let Some(Asked::Waiting) = self.asked.remove(&ticket.0) {
            self.asked.insert(ticket.0, Asked::Ignored);
        }
    }

    /// Gives up every request that is not claimed, and closes every handle.
    pub(super) async fn settle(&mut self) -> Result<(), Fault> {
        let is_waiting = |asked: &Asked| matches!(asked, Asked::Waiting);
        (self.run_until(|wire| !wire.asked.values().any(is_waiting))).await?;
        (self.asked).retain(|_, asked| matches!(asked, Asked::Ignored));
        while let Some(handle) = self.open.pop() {
            let closed = self.ask_about(Op::Close, &handle);
            self.ignore(closed);
        }
        self.flush().await
    }

    pub(super) async fn flush(&mut self) -> Result<(), Fault> {
        self.run_until(|_| true).await
    }

    pub(super) async fn reply(&mut self, Ticket(id): Ticket) -> Result<Reply, Fault> {
        (self.run_until(|wire| !matches!(wire.asked.get(&id), Some(Asked::Waiting)))).await?;
        match self.asked.remove(&id) {
            Some(Asked::Answered(Reply::Refusal(fault))) => Err(fault),
            Some(Asked::Answered(reply)) => Ok(reply),
            _ => Err(self.out_of_step()),
        }
    }

    pub(super) async fn done(&mut self, ticket: Ticket) -> Result<(), Fault> {
        match self.reply(ticket).await? {
            Reply::Done => Ok(()),
            _ => Err(self.out_of_step()),
        }
    }

    pub(super) async fn handle(&mut self, ticket: Ticket) -> Result<Bytes, Fault> {
        match self.reply(ticket).await? {
            Reply::Handle(handle) => Ok(handle),
            _ => Err(self.out_of_step()),
        }
    }

    pub(super) async fn attributes(&mut self, ticket: Ticket) -> Result<Attributes, Fault> {
        match self.reply(ticket).await? {
            Reply::Attributes(attributes) => Ok(attributes),
            _ => Err(self.out_of_step()),
        }
    }

    pub(super) async fn name(&mut self, ticket: Ticket) -> Result<Bytes, Fault> {
        match self.reply(ticket).await? {
            Reply::Names(mut names) if names.len() == 1 => Ok(names.remove(0).0),
            _ => Err(self.out_of_step()),
        }
    }

    pub(super) fn out_of_step(&mut self) -> Fault {
        let cause = "the server's reply does not fit the request";
        Fault::Lost(self.failure.insert(cause.to_owned()).clone())
    }

    /// Sends all that is queued, and reads until `ready`. It reads while it sends, since a server
    /// whose replies are not taken stops taking requests.
    async fn run_until(&mut self, ready: impl Fn(&Self) -> bool) -> Result<(), Fault> {
        poll_fn(|cx| {
            loop {
                if let Some(cause) = &self.failure {
                    return Poll::Ready(Err(Fault::Lost(cause.clone())));
                }
                self.failure = match self.poll_send(cx) {
                    Poll::Ready(Ok(())) if ready(self) => return Poll::Ready(Ok(())),
                    Poll::Ready(Err(cause)) => Some(cause),
                    _ => ready!(self.poll_read(cx)).err(),
                };
            }
        })
        .await
    }

    fn poll_send(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), String>> {
        while !self.unsent.is_empty() {
            let sent = ready!(Pin::new(&mut self.stream).poll_write(cx, &self.unsent));
            self.unsent.advance(sent.map_err(|_| CLOSED)?);
        }
        Poll::Ready(Ok(()))
    }

    /// Reads once, and files the replies that are whole.
    fn poll_read(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), String>> {
        self.unread.reserve(32 * 1024);
        let read = ready!(pin!(self.stream.read_buf(&mut self.unread)).poll(cx));
        read.ok().filter(|count| *count > 0).ok_or(CLOSED)?;
        while let Some(length) = self.unread.first_chunk().copied().map(u32::from_be_bytes) {
            let length = length as usize;
            if length > LONGEST_PACKET {
                return Poll::Ready(Err(NOT_SFTP.to_owned()));
            }
            if self.unread.len() < 4 + length {
                break;
            }
            self.unread.advance(4);
            let packet = self.unread.split_to(length).freeze();
            self.file(packet).ok_or(NOT_SFTP)?;
        }
        Poll::Ready(Ok(()))
    }

    fn file(&mut self, mut packet: Bytes) -> Option<()> {
        let (kind, id) = (packet.try_get_u8().ok()?, packet::word(&mut packet)?);
        if self.extensions.is_none() {
            let names_and_values = std::iter::from_fn(|| packet::text(&mut packet));
            self.extensions = Some(names_and_values.step_by(2).collect());
            return (kind == VERSION && id == 3).then_some(());
        }
        let reply = Reply::decode(kind, packet)?;
        if let Reply::Handle(handle) = &reply {
            self.open.push(handle.clone());
        }
        match self.asked.remove(&id)? {
            Asked::Waiting => drop(self.asked.insert(id, Asked::Answered(reply))),
            Asked::Ignored => {}
            Asked::Answered(_) => return None,
        }
        Some(())
    }
}

const CLOSED: &str = "the connection to the server was lost";
const NOT_SFTP: &str = "the server sent something that is not SFTP version 3, as happens when a \
                        login script prints text";
