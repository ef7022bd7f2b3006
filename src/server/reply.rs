//! A get's or a put's reply as a response: records as JSON, and bytes as they are.

use std::collections::BTreeMap;

use axum::body::Body;
use axum::http::HeaderValue;
use axum::http::header::CONTENT_TYPE;
use axum::response::Response;
use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::{FutureExt, StreamExt, stream};
use serde::Serialize;
use utoipa::ToSchema;

use super::problem::Answer;
use super::receipt::Unflushed;
use super::redactor::Redactor;
use crate::{Error, ErrorKind, Item, Message, Record, Reply, Result};

/// A reply up to this long is sent whole, so that a failure still has its status.
const CHUNK: usize = 64 * 1024;

/// The records that a get or put answers with.
// It only describes what `Encoder` writes piece by piece.
#[derive(Serialize, ToSchema)]
pub(super) struct Records {
    /// Those of the first record; none without records.
    columns: Vec<String>,
    /// A queue's messages each have `encoding` (`utf-8` or `base64`), `body` and `meta`.
    #[schema(value_type = Vec<Object>)]
    records: Vec<Record>,
    rows_affected: Option<u64>,
    meta: Option<BTreeMap<String, String>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Form {
    Undecided,
    Bytes,
    Records,
}

struct Encoder<E> {
    reply: Reply,
    form: Form,
    redactor: Redactor,
    /// `None` once the reply has ended.
    on_end: Option<E>,
    unflushed: Option<Unflushed>,
}

/// `on_end` is called when the last of the reply has been read. If it is dropped instead, the client
/// has gone. With `unflushed`, a queue's messages are acknowledged only when all has been sent.
pub(super) async fn respond(
    mut reply: Reply,
    redactor: Redactor,
    on_end: impl FnOnce() + Send + 'static,
    unflushed: Option<Unflushed>,
) -> Answer<Response> {
    if unflushed.is_some() {
        reply.defer_acknowledgement();
    }
    let (form, on_end) = (Form::Undecided, Some(on_end));
    let mut encoder = Encoder {
        reply,
        form,
        redactor,
        on_end,
        unflushed,
    };
    let first = encoder.chunk(true).await;
    let first = first.map_err(|error| encoder.redactor.problem(&error))?;
    let (form, meta) = (encoder.form, encoder.meta());
    let mut response = Response::new(match encoder.on_end {
        None => {
            encoder.hand_over();
            Body::from(first)
        }
        // An error breaks the connection, so that no client takes a part for the whole.
        Some(_) => {
            Body::from_stream(stream::iter([Ok(first)]).chain(stream::try_unfold(encoder, rest)))
        }
    });
    let headers = response.headers_mut();
    let media_type = if form == Form::Bytes {
        "application/octet-stream"
    } else {
        "application/json"
    };
    headers.insert(CONTENT_TYPE, HeaderValue::from_static(media_type));
    if form == Form::Bytes && !meta.is_empty() {
        let pairs = form_urlencoded::Serializer::new(String::new())
            .extend_pairs(meta)
            .finish();
        headers.extend(HeaderValue::try_from(pairs).map(|pairs| (META, pairs)));
    }
    Ok(response)
}

const META: axum::http::HeaderName = axum::http::HeaderName::from_static("tollgate-meta");

async fn rest<E: FnOnce()>(mut encoder: Encoder<E>) -> Result<Option<(Vec<u8>, Encoder<E>)>> {
    if encoder.on_end.is_none() {
        encoder.hand_over();
        return Ok(None);
    }
    let chunk = encoder.chunk(false).await;
    let chunk =
        chunk.inspect_err(|error| tollgate_actors::log!(warn, %error, "a reply was cut short"));
    Ok(Some((chunk?, encoder)))
}

impl<E: FnOnce()> Encoder<E> {
    /// Call it as HTTP gets the last of the response.
    fn hand_over(self) {
        if let Some(unflushed) = self.unflushed {
            unflushed.add(self.reply);
        }
    }

    /// Unless it is to `fill` the chunk, it gives what it has rather than wait for more.
    async fn chunk(&mut self, fill: bool) -> Result<Vec<u8>> {
        let mut out = Vec::new();
        while out.len() < CHUNK {
            let next = match self.reply.next().now_or_never() {
                Some(next) => next,
                None if fill || out.is_empty() => self.reply.next().await,
                None => break,
            };
            match next {
                Some(Ok(item)) => self.write(item, &mut out)?,
                Some(Err(error)) => return Err(error),
                None => {
                    self.finish(&mut out)?;
                    self.on_end.take().into_iter().for_each(|done| done());
                    break;
                }
            }
        }
        Ok(out)
    }

    fn write(&mut self, item: Item, out: &mut Vec<u8>) -> Result<()> {
        let record = match (item, self.form) {
            (Item::Bytes(bytes), Form::Undecided | Form::Bytes) => {
                self.form = Form::Bytes;
                if out.is_empty() {
                    *out = bytes
                } else {
                    out.extend(bytes)
                }
                return Ok(());
            }
            (Item::Record(record), Form::Undecided | Form::Records) => record,
            (Item::Message(message), Form::Undecided | Form::Records) => {
                envelope(message, |value| self.redactor.text(&value))
            }
            _ => {
                return Err(Error::new(
                    ErrorKind::Internal,
                    "the reply mixes records and bytes",
                ));
            }
        };
        match self.form {
            Form::Records => out.push(b','),
            _ => self.begin(record.columns().names(), out)?,
        }
        json(&record.as_json(), out)
    }

    fn begin(&mut self, columns: &[String], out: &mut Vec<u8>) -> Result<()> {
        self.form = Form::Records;
        out.extend(br#"{"columns":"#);
        json(&columns, out)?;
        out.extend(br#","records":["#);
        Ok(())
    }

    fn finish(&mut self, out: &mut Vec<u8>) -> Result<()> {
        let meta = self.meta();
        match self.form {
            Form::Bytes => return Ok(()),
            // An empty file, where an empty folder has no size.
            Form::Undecided if meta.contains_key("modified") && meta.contains_key("size") => {
                self.form = Form::Bytes;
                return Ok(());
            }
            Form::Undecided => self.begin(&[], out)?,
            Form::Records => {}
        }
        out.push(b']');
        if let Some(rows) = self.reply.rows_affected() {
            out.extend(format!(r#","rows_affected":{rows}"#).bytes());
        }
        if !meta.is_empty() {
            out.extend(br#","meta":"#);
            json(&meta, out)?;
        }
        out.push(b'}');
        Ok(())
    }

    fn meta(&self) -> BTreeMap<String, String> {
        let pairs = self.reply.metadata().iter();
        pairs
            .map(|(name, value)| (name.clone(), self.redactor.text(value)))
            .collect()
    }
}

fn json(value: &impl Serialize, out: &mut Vec<u8>) -> Result<()> {
    let unfit = |error| Error::from_source(ErrorKind::Request, error).with_retry_safe(false);
    serde_json::to_writer(out, value).map_err(unfit)
}

/// A message as the API and `tollgate get` give it, with each value of its metadata as `shown`.
pub fn envelope(message: Message, shown: impl Fn(String) -> String) -> Record {
    let (encoding, body) = match String::from_utf8(message.body) {
        Ok(text) => ("utf-8", text),
        Err(binary) => ("base64", BASE64_STANDARD.encode(binary.as_bytes())),
    };
    let meta = message
        .meta
        .into_iter()
        .map(|(name, value)| (name, shown(value)));
    Record::new()
        .with("encoding", encoding)
        .with("body", body)
        .with("meta", meta.collect::<Record>())
}
