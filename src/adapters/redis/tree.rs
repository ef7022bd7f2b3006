//! Tokens put together as values: the driver's for a lease, and ours for a get or put.

use std::io;

use redis::VerbatimFormat;

use super::error::{from_server, wording};
use super::resp::{Leaf, Shape, Token};
use super::wire::Wire;
use crate::{Record, RecordSize, Value};

/// How many arrays, sets or maps of a reply may lie within one another.
const DEEPEST: usize = 100;

/// The memory that a value counts for besides its bytes. It may have only 3 bytes on the wire.
const OVERHEAD: usize = 64;

pub(super) trait Tree: Sized {
    /// The most memory that one may take, in MiB.
    const LARGEST_MIB: usize;

    fn leaf(leaf: Leaf) -> Self;
    fn group(shape: Shape, values: Vec<Self>) -> Self;
}

pub(super) enum Unread {
    /// The wire is broken.
    Lost(io::Error),
    /// The reply is beyond this limit. The wire is sound, and still owes the rest.
    Beyond(String),
}

fn beyond(limit: std::fmt::Arguments<'_>) -> Unread {
    Unread::Beyond(format!("the command ran, but its reply {limit}"))
}

impl From<io::Error> for Unread {
    fn from(error: io::Error) -> Self {
        Self::Lost(error)
    }
}

/// Reads the next value.
pub(super) async fn read<T: Tree>(wire: &mut Wire) -> Result<T, Unread> {
    let mut builder = Builder::default();
    loop {
        if let Some(value) = builder.push(wire.token(None).await?, 0)? {
            return Ok(value);
        }
    }
}

/// A value that has not all come. Its room grows with what arrives, never with what a header announces.
pub(super) struct Builder<T> {
    open: Vec<(Shape, u64, Vec<T>)>,
    pieces: Vec<u8>,
    size: usize,
}

impl<T> Default for Builder<T> {
    fn default() -> Self {
        Self {
            open: Vec::new(),
            pieces: Vec::new(),
            size: 0,
        }
    }
}

impl<T: Tree> Builder<T> {
    /// Gives the value, which lies within `depth` groups, once `token` completes it.
    pub(super) fn push(&mut self, token: Token, depth: usize) -> Result<Option<T>, Unread> {
        self.size += weight(&token);
        // The value itself is free, so that a string may have all of the limit.
        if self.size > (T::LARGEST_MIB << 20) + OVERHEAD {
            let mib = T::LARGEST_MIB;
            return Err(beyond(format_args!("has a value of more than {mib} MiB")));
        }
        let mut value = match token {
            Token::Piece(piece) => {
                self.pieces.extend(piece);
                return Ok(None);
            }
            Token::Leaf(Leaf::String(end)) if !self.pieces.is_empty() => {
                self.pieces.extend(end);
                T::leaf(Leaf::String(std::mem::take(&mut self.pieces)))
            }
            Token::Leaf(leaf) => T::leaf(leaf),
            Token::Group(..) if depth + self.open.len() == DEEPEST => {
                return Err(beyond(format_args!(
                    "is nested more than {DEEPEST} levels deep"
                )));
            }
            Token::Group(shape, 0) => T::group(shape, Vec::new()),
            Token::Group(shape, count) => {
                self.open.push((shape, count, Vec::new()));
                return Ok(None);
            }
        };
        loop {
            let Some((.., values)) = self.open.last_mut() else {
                self.size = 0;
                return Ok(Some(value));
            };
            values.push(value);
            match (self.open).pop_if(|(_, count, values)| values.len() as u64 == *count) {
                Some((shape, _, values)) => value = T::group(shape, values),
                None => return Ok(None),
            }
        }
    }
}

/// About the memory that a token's value takes.
pub(super) fn weight(token: &Token) -> usize {
    match token {
        Token::Piece(bytes) => bytes.len(),
        // An error becomes a record, with a name of its own.
        Token::Leaf(Leaf::Error(line)) => 4 * OVERHEAD + line.len(),
        Token::Leaf(Leaf::Big(digits)) => OVERHEAD + digits.len(),
        Token::Leaf(
            Leaf::String(bytes) | Leaf::Status(bytes) | Leaf::Verbatim { text: bytes, .. },
        ) => OVERHEAD + bytes.len(),
        Token::Leaf(_) => OVERHEAD,
        Token::Group(..) => 2 * OVERHEAD,
    }
}

impl Tree for redis::Value {
    /// A lease has no way to stream the longest string that a server takes.
    const LARGEST_MIB: usize = 512;

    fn leaf(leaf: Leaf) -> Self {
        let text_or_bytes = |bytes, text: &dyn Fn(String) -> Self| match String::from_utf8(bytes) {
            Ok(string) => text(string),
            Err(error) => Self::BulkString(error.into_bytes()),
        };
        match leaf {
            Leaf::Nil => Self::Nil,
            Leaf::Bool(truth) => Self::Boolean(truth),
            Leaf::Int(number) => Self::Int(number),
            Leaf::Double(number) => Self::Double(number),
            // What this variant holds depends on the features of the driver, so it must make it.
            Leaf::Big(digits) => redis::parse_redis_value(format!("({digits}\r\n").as_bytes())
                .unwrap_or_else(|_| Self::BulkString(digits.into_bytes())),
            Leaf::String(bytes) => Self::BulkString(bytes),
            Leaf::Status(text) if text == b"OK" => Self::Okay,
            Leaf::Status(text) => text_or_bytes(text, &Self::SimpleString),
            Leaf::Verbatim { format, text } => text_or_bytes(text, &|text| Self::VerbatimString {
                format: match &format {
                    b"txt" => VerbatimFormat::Text,
                    b"mkd" => VerbatimFormat::Markdown,
                    other => VerbatimFormat::Unknown(String::from_utf8_lossy(other).into_owned()),
                },
                text,
            }),
            Leaf::Error(line) => Self::ServerError(from_server(&line)),
        }
    }

    fn group(shape: Shape, values: Vec<Self>) -> Self {
        match shape {
            Shape::Array => Self::Array(values),
            Shape::Set => Self::Set(values),
            Shape::Map => Self::Map(pairs(values).collect()),
        }
    }
}

impl Tree for Value {
    const LARGEST_MIB: usize = RecordSize::LIMIT >> 20;

    fn leaf(leaf: Leaf) -> Self {
        match leaf {
            Leaf::Nil => Self::Null,
            Leaf::Bool(truth) => Self::Bool(truth),
            Leaf::Int(number) => Self::Int(number),
            Leaf::Double(number) => Self::Float(number),
            Leaf::Big(digits) => Self::Decimal(digits),
            Leaf::String(bytes) | Leaf::Status(bytes) | Leaf::Verbatim { text: bytes, .. } => {
                String::from_utf8(bytes).map_or_else(|e| Self::Bytes(e.into_bytes()), Self::Text)
            }
            Leaf::Error(line) => Record::new()
                .with("error", wording(&from_server(&line)))
                .into(),
        }
    }

    fn group(shape: Shape, values: Vec<Self>) -> Self {
        if shape != Shape::Map {
            return Self::List(values);
        }
        let is_name = |key: &Self| matches!(key, Self::Text(_));
        if values.iter().step_by(2).all(is_name) {
            let field = |(key, value): (Self, Self)| Some((key.as_str()?.to_owned(), value));
            return Self::Record(pairs(values).filter_map(field).collect());
        }
        let entry = |(key, value)| Record::new().with("key", key).with("value", value).into();
        Self::List(pairs(values).map(entry).collect())
    }
}

fn pairs<T>(values: Vec<T>) -> impl Iterator<Item = (T, T)> {
    let mut values = values.into_iter();
    std::iter::from_fn(move || values.next().zip(values.next()))
}
