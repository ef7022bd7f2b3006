//! One piece of a body or a reply.

use std::collections::BTreeMap;

use crate::{Error, ErrorKind, Record, Result, Value};

/// One piece of a [`Body`](crate::Body) or a [`Reply`](crate::Reply).
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Item {
    /// One record.
    Record(Record),
    /// The next bytes. Where one piece ends and the next begins means nothing.
    Bytes(Vec<u8>),
    /// One whole message of a queue.
    Message(Message),
}

/// Bytes that belong together, with their metadata.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Message {
    /// What it carries.
    pub body: Vec<u8>,
    /// Its properties and headers.
    pub meta: BTreeMap<String, String>,
}

impl Message {
    /// A message without metadata.
    pub fn new(body: impl Into<Vec<u8>>) -> Self {
        Self {
            body: body.into(),
            meta: BTreeMap::new(),
        }
    }
}

impl Item {
    /// A record as it is, or the one in a message that holds a JSON object.
    pub fn into_record(self) -> Result<Record> {
        let cause = match self {
            Self::Record(record) => return Ok(record),
            Self::Bytes(_) => "these are bytes, not records".to_owned(),
            Self::Message(message) => match str::from_utf8(&message.body).map(Value::from_json) {
                Ok(Ok(Value::Record(record))) => return Ok(record),
                Ok(Ok(_)) => "the message is JSON, but not an object".to_owned(),
                Ok(Err(error)) => format!("the message is no record: {error}"),
                Err(_) => "the message is no record: it is not text".to_owned(),
            },
        };
        Err(Error::new(ErrorKind::Request, cause))
    }

    /// Bytes as they are, a message's body, or a record as one line of JSON with its line break.
    pub fn into_bytes(self) -> Result<Vec<u8>> {
        match self {
            Self::Bytes(body) | Self::Message(Message { body, .. }) => Ok(body),
            Self::Record(record) => Ok((record.to_json()? + "\n").into_bytes()),
        }
    }
}

impl From<Record> for Item {
    fn from(record: Record) -> Self {
        Self::Record(record)
    }
}

impl From<Vec<u8>> for Item {
    fn from(bytes: Vec<u8>) -> Self {
        Self::Bytes(bytes)
    }
}

impl From<Message> for Item {
    fn from(message: Message) -> Self {
        Self::Message(message)
    }
}
