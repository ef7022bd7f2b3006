//! Passing the messages of a listener's client through a session, undecoded.

use std::io;
use std::pin::pin;
use std::sync::MutexGuard;
use std::sync::atomic::Ordering::Acquire;
use std::task::{Context, Poll, ready};

use bytes::{Buf, BytesMut};
use hashlink::LruCache;
use tokio::io::AsyncReadExt;

use super::session::Reports;
use super::wire::{READ_SIZE, Wire, note, open};
use super::{IN_DOUBT, Link, WOKEN, frame};
use crate::adapter::Condition;
use crate::adapters::lock;
use crate::adapters::postgres::clean::{Cleaner, Digest};

/// About the most that waits for a socket, in either direction.
pub(crate) const WINDOW: usize = 64 * 1024;

/// A connection keeps this many statements even without a cache, since a batch may bind several.
const FEWEST_STATEMENTS: usize = 8;

/// What a connection keeps from one client to the next.
#[derive(Default)]
pub(super) struct Relayed {
    statements: Option<Box<SharedStatements>>,
    /// How much of a row is still to be passed on.
    passing: usize,
}

/// The statements that clients have had prepared on one connection. Names end in their zero byte.
pub(crate) struct SharedStatements {
    names: LruCache<Digest, Box<[u8]>>,
    /// Those that are still to be closed on the server.
    pub(crate) unwanted: Vec<Box<[u8]>>,
    /// Stands for the user whose clients have prepared them.
    pub(crate) user: i64,
    count: u64,
}

impl SharedStatements {
    pub(crate) fn name(&mut self, key: &Digest) -> Option<&[u8]> {
        self.names.get(key).map(|name| &**name)
    }

    pub(crate) fn insert(&mut self, key: Digest, name: Box<[u8]>) {
        if self.names.len() == self.names.capacity() && !self.names.contains_key(&key) {
            (self.unwanted).extend(self.names.remove_lru().map(|(_, name)| name));
        }
        self.unwanted.extend(self.names.insert(key, name));
    }

    pub(crate) fn clear(&mut self) {
        (self.unwanted).extend(self.names.drain().map(|(_, name)| name));
    }
}

/// The session, for the length of one poll.
pub(crate) struct Relay<'a> {
    wire: MutexGuard<'a, Wire>,
}

impl Link {
    /// Shuts the driver out, and says whether the session has these `settings` already. `None` while the
    /// driver has a request under way.
    pub(crate) fn admit_client(
        &self,
        settings: Option<Digest>,
        statement_cache: usize,
    ) -> Option<bool> {
        let may_have_work = self.driver_waker.flags.load(Acquire) & (WOKEN | IN_DOUBT) != 0;
        if may_have_work && self.catch_up() == Condition::Broken {
            return None;
        }
        let wire = &mut *lock(&self.pump.wire);
        wire.session.is_relayed = wire.shut_driver_out();
        wire.relayed.statements.get_or_insert_with(|| {
            Box::new(SharedStatements {
                names: LruCache::new(statement_cache.max(FEWEST_STATEMENTS)),
                unwanted: Vec::new(),
                user: 0,
                count: 0,
            })
        });
        let cleaner = wire.cleaner.as_mut().filter(|_| wire.session.is_relayed)?;
        Some(cleaner.admit_client(settings, &wire.session, &mut wire.unsent))
    }

    /// Gives the session back to the driver. It is closed at its return unless it is `between_requests`.
    pub(crate) fn dismiss_client(&self, between_requests: bool) {
        {
            let wire = &mut *lock(&self.pump.wire);
            (wire.is_driver_out, wire.session.is_relayed) = (false, false);
            wire.session.broken |= !between_requests;
        }
        match between_requests {
            true => drop(self.catch_up()),
            false => self.end(),
        }
    }

    pub(crate) fn relay(&self) -> Relay<'_> {
        let wire = lock(&self.pump.wire);
        Relay { wire }
    }
}

impl Relay<'_> {
    /// Queues a message of the client's, or one that prepares its statement.
    pub(crate) fn put(&mut self, tag: u8, body: &[u8]) {
        self.wire.put(tag, body);
        self.wire.direct_until = self.wire.session.requests();
    }

    /// Queues a message that leaves nothing for a reset to clear, but the client's settings.
    pub(crate) fn put_own(&mut self, tag: u8, body: &[u8]) {
        self.cleaner().mute(true);
        self.wire.session.count(false);
        self.put(tag, body);
        self.wire.session.count(true);
        self.cleaner().mute(false);
    }

    fn cleaner(&mut self) -> &mut Cleaner {
        (self.wire.cleaner.as_mut()).expect("no client is admitted without one")
    }

    pub(crate) fn has_room(&self) -> bool {
        self.wire.unsent.len() < WINDOW
    }

    /// Sends what is queued.
    pub(crate) fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        match self.wire.unsent.is_empty() && !self.wire.backlog {
            true => Poll::Ready(Ok(())),
            false => self.wire.poll_flush(cx),
        }
    }

    /// The server's next message, with its header. Where there is a place for `rows`, they go there as
    /// their bytes come, and `None` says that it is full.
    pub(crate) fn poll_answer(
        &mut self,
        cx: &mut Context<'_>,
        mut rows: Option<&mut BytesMut>,
    ) -> Poll<io::Result<Option<BytesMut>>> {
        let wire = &mut *self.wire;
        let mut room = READ_SIZE / 2;
        loop {
            if let Some(out) = &mut rows {
                let length = wire.relayed.passing.min(wire.unsorted.len());
                out.extend_from_slice(&wire.unsorted[..length]);
                wire.unsorted.advance(length);
                wire.relayed.passing -= length;
                if out.len() >= WINDOW {
                    return Poll::Ready(Ok(None));
                }
                // A reply that has begun to fill the window is a long one.
                room = room.max(out.len().max(wire.relayed.passing).min(WINDOW));
            }
            if wire.relayed.passing == 0
                && wire.serve_cleaner()?
                && let Some(size) = frame::size(&wire.unsorted)
            {
                if rows.is_some() && matches!(wire.unsorted[0], b'D' | b'd') {
                    wire.relayed.passing = size;
                    continue;
                }
                if size <= wire.unsorted.len() {
                    let message = wire.unsorted.split_to(size);
                    let (tag, head) = (message[0], frame::head(&message));
                    note(&mut wire.cleaner, &mut wire.session, tag, head);
                    return Poll::Ready(Ok(Some(message)));
                }
            }
            if !wire.unsorted.try_reclaim(room) {
                wire.unsorted.reserve(room.max(READ_SIZE));
            }
            let stream = open(&mut wire.stream)?.get_mut();
            if ready!(pin!(stream.read_buf(&mut wire.unsorted)).poll(cx))? == 0 {
                return Poll::Ready(Err(io::ErrorKind::UnexpectedEof.into()));
            }
        }
    }

    /// Whether only a part of a row has been passed on.
    pub(crate) fn is_in_row(&self) -> bool {
        self.wire.relayed.passing > 0
    }

    pub(crate) fn reports(&self) -> &Reports {
        &self.wire.session.reports
    }

    /// The server's process.
    pub(crate) fn process(&self) -> i32 {
        self.wire.session.key.0
    }

    /// Whether the pool has to find out if the server has become read-only.
    pub(crate) fn has_refused_write(&self) -> bool {
        self.wire.session.refused_write
    }

    /// See [`Cleaner::is_proven`].
    pub(crate) fn is_proven(&mut self) -> bool {
        self.cleaner().is_proven()
    }

    /// How many named statements the protocol should have left on the server.
    pub(crate) fn prepared(&mut self) -> usize {
        self.cleaner().prepared()
    }

    pub(crate) fn statements(&mut self) -> &mut SharedStatements {
        (self.wire.relayed.statements.as_mut()).expect("made when a client is admitted")
    }

    /// A name that no statement of this connection has had, and no client can guess.
    pub(crate) fn new_name(&mut self) -> Box<[u8]> {
        self.statements().count += 1;
        let name = format!("shared{}", self.statements().count);
        self.wire.names.own(&name).into()
    }

    /// Takes the reset's statements to be closed, and gives their names unless it has already.
    pub(crate) fn forget_resets_statements(&mut self) -> Vec<Vec<u8>> {
        self.cleaner().forget_own_statements()
    }

    /// Hears that the server has dropped every named statement.
    pub(crate) fn lose_statements(&mut self) {
        self.statements().names.clear();
        self.statements().unwanted.clear();
        if self.cleaner().lose_statements() {
            self.wire.session.lose_statements();
        }
    }
}
