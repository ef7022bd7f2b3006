//! What becomes of each message, and when a request may go.

use std::collections::{HashMap, VecDeque};
use std::mem::take;

use bytes::{Bytes, BytesMut};

use crate::adapters::postgres::link::frame::{self, put};

/// The driver would decode the rows by the old columns, so it gets this error first.
const CHANGED: &[u8] = b"SERROR\0VERROR\0C0A000\0\
    Mthe statement ran, but its result's columns have changed since it was prepared\0\0";

/// The body of a Describe of the unnamed statement.
const UNNAMED: &[u8] = b"S\0";

#[derive(Default)]
pub(super) struct Rewriter {
    pub(super) to_driver: BytesMut,
    pub(super) to_server: BytesMut,
    statements: HashMap<Bytes, Statement>,
    /// One for each request whose ReadyForQuery has not come, oldest first.
    unanswered: VecDeque<Request>,
    /// The request whose Sync is still to come from the driver.
    unsynced: Option<Request>,
    /// The status of the transaction that the last ReadyForQuery showed, if any.
    transaction: Option<u8>,
}

struct Statement {
    /// The body of its Parse, after the name.
    definition: Bytes,
    columns: Vec<u8>,
}

#[derive(PartialEq)]
enum Request {
    Plain,
    /// A simple query, which is how the driver ends transactions.
    Simple,
    /// It prepares the statement of this name.
    Prepare(Bytes),
    /// It begins with our own Parse and Describe, of a statement that had these columns.
    Replay(Vec<u8>),
    /// It closes a statement, which the server never had. It is answered here.
    Close,
    /// Its Sync takes the place of one that the server ignored during a copy.
    EndOfCopy,
}

impl Rewriter {
    /// Whether the driver's next message may go now. A pooler can take its server away at any
    /// answer that shows no transaction, along with a request that was sent ahead. So requests
    /// overlap only inside a transaction.
    pub(super) fn admits(&self, tag: u8) -> bool {
        match tag {
            _ if self.unanswered.is_empty() || self.unsynced.is_some() => true,
            b'd' | b'c' | b'f' => true,
            // Our own answer must not overtake the server's.
            b'C' => false,
            _ => self.transaction.is_some() && !self.unanswered.contains(&Request::Simple),
        }
    }

    pub(super) fn outgoing(&mut self, tag: u8, body: Bytes) {
        let out = &mut self.to_server;
        match tag {
            b'Q' => self.unanswered.push_back(Request::Simple),
            b'S' => match take(&mut self.unsynced).unwrap_or(Request::Plain) {
                Request::Close => {
                    let status = self.transaction.unwrap_or(b'I');
                    put(&mut self.to_driver, b'3', &[]);
                    return put(&mut self.to_driver, b'Z', &[&[status]]);
                }
                Request::EndOfCopy => {}
                request => self.unanswered.push_back(request),
            },
            b'P' => {
                let (name, definition) = split_name(&body);
                put(out, b'P', &[b"\0", &definition]);
                self.unsynced = Some(Request::Plain);
                if !name.is_empty() {
                    let columns = Vec::new();
                    let statement = Statement {
                        definition,
                        columns,
                    };
                    self.statements.insert(name.clone(), statement);
                    self.unsynced = Some(Request::Prepare(name));
                }
                return;
            }
            b'B' => {
                let (portal, rest) = split_name(&body);
                let (name, arguments) = split_name(&rest);
                if let Some(statement) = self.statements.get(&name) {
                    put(out, b'P', &[b"\0", &statement.definition]);
                    put(out, b'D', &[UNNAMED]);
                    self.unsynced = Some(Request::Replay(statement.columns.clone()));
                    return put(out, b'B', &[&portal, b"\0\0", &arguments]);
                }
                self.unsynced.get_or_insert(Request::Plain);
            }
            b'D' if body.starts_with(b"S") => return put(out, b'D', &[UNNAMED]),
            b'C' if body.starts_with(b"S") => {
                self.statements.remove(&split_name(&body.slice(1..)).0);
                self.unsynced = Some(Request::Close);
                return;
            }
            b'd' => {}
            b'c' | b'f' if self.unanswered.back() == Some(&Request::Simple) => {}
            b'c' | b'f' => self.unsynced = Some(Request::EndOfCopy),
            _ => {
                self.unsynced.get_or_insert(Request::Plain);
            }
        }
        put(out, tag, &[&body]);
    }

    pub(super) fn incoming(&mut self, tag: u8, body: Bytes) {
        let out = &mut self.to_driver;
        match (tag, self.unanswered.front_mut()) {
            (b'Z', _) => {
                self.unanswered.pop_front();
                self.transaction = body.first().copied().filter(|status| *status != b'I');
            }
            (b'T', Some(Request::Prepare(name))) => {
                if let Some(statement) = self.statements.get_mut(name) {
                    statement.columns = columns(body.clone());
                }
            }
            (b'E', Some(Request::Prepare(name))) => drop(self.statements.remove(name)),
            (b'1' | b't', Some(Request::Replay(_))) => return,
            (b'T' | b'n', Some(Request::Replay(known))) => {
                if *known != columns(body) {
                    put(out, b'E', &[CHANGED]);
                }
                return;
            }
            _ => {}
        }
        put(out, tag, &[&body]);
    }
}

/// The names and types in the body of a RowDescription, as bytes to compare.
fn columns(description: Bytes) -> Vec<u8> {
    let (mut rest, mut columns) = (description.slice(description.len().min(2)..), Vec::new());
    while let (name, facts) = split_name(&rest)
        && facts.len() >= 18
    {
        columns.extend([&name[..], b"\0", &facts[6..10]].concat());
        rest = facts.slice(18..);
    }
    columns
}

fn split_name(bytes: &Bytes) -> (Bytes, Bytes) {
    let (name, rest) = frame::split_name(bytes);
    (bytes.slice_ref(name), bytes.slice_ref(rest))
}
