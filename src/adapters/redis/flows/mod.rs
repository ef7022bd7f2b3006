//! Lists and streams in flows. The server holds what is fetched under the consumer's name until it
//! is acknowledged, and gives that first to the next run.

use crate::adapter::{BoxFuture, Commands, Consumer, SendGet, Subscription};
use crate::adapters::bad_setting;
use crate::{Error, ErrorKind, Item, Record, Request, Result, Value};

/// After how many milliseconds the entries that another consumer holds are taken over.
const ABANDONED_AFTER: i64 = 5 * 60 * 1000;

#[derive(Debug)]
pub(super) struct Keys;

impl Commands for Keys {
    fn key<'a>(&self, command: &'a str) -> Option<&'a str> {
        command.split_whitespace().nth(1)
    }

    fn appends(&self, command: &str) -> bool {
        matches!(words(command)[..], [name, _] if name.eq_ignore_ascii_case("rpush"))
    }

    fn overwrites(&self, command: &str) -> bool {
        let name = command.split_whitespace().next().unwrap_or("");
        let adds = [
            "PUSH", "INCR", "DECR", "PUBLISH", "XADD", "SADD", "PFADD", "APPEND", "NX",
        ];
        !adds
            .iter()
            .any(|part| name.to_ascii_uppercase().contains(part))
    }

    fn takes_fields(&self, command: &str) -> bool {
        matches!(words(command)[..], [name, .., "*"] if name.eq_ignore_ascii_case("xadd"))
    }

    fn consumer<'a>(
        &'a self,
        of: &'a Subscription,
        get: &'a SendGet<'a>,
    ) -> BoxFuture<'a, Result<Option<Box<dyn Consumer>>>> {
        let named = |name: &Option<String>| name.as_ref().unwrap_or(&of.flow).clone();
        let mut key = Key {
            is_stream: false,
            name: of.key.clone(),
            held: format!("{}:held:{}", of.key, named(&of.consumer)),
            group: named(&of.group),
            consumer: named(&of.consumer),
            purpose: if of.is_preview { "preview" } else { "deliver" },
        };
        Box::pin(async move {
            // In a cluster both lists need one slot, and a name in braces has its own.
            let together = get(Request::new("EVAL").args(["return 0", "2", &key.name, &key.held]));
            if together
                .await
                .is_err_and(|error| error.code() == Some("CROSSSLOT"))
            {
                key.held = format!("{{{}}}:held:{}", of.key, named(&of.consumer));
            }
            let of_held = [
                "return redis.call('TYPE', ARGV[1])",
                "1",
                &key.name,
                &key.held,
            ];
            let questions = [
                Request::new("TYPE").arg(key.name.clone()),
                Request::new("EVAL").args(of_held),
            ];
            for question in questions {
                key.is_stream = match &get(question).await?.bytes().await?[..] {
                    b"none" => continue,
                    b"stream" => true,
                    b"list" if of.group.is_none() => false,
                    b"list" => return Err(bad_setting("`from` is a list, which takes no `group`")),
                    other => {
                        let (key, other) = (&of.key, other.escape_ascii());
                        let cause = format!("`{key}` is a {other}, not a list or a stream");
                        return Err(bad_setting(cause));
                    }
                };
                return Ok(Some(Box::new(key) as _));
            }
            Ok(None)
        })
    }
}

fn words(command: &str) -> Vec<&str> {
    command.split_whitespace().collect()
}

/// An item's receipt is its digest in a list, and its id in a stream.
struct Key {
    is_stream: bool,
    name: String,
    /// The list in which a list's items wait to be acknowledged. A proxy routes by a command's
    /// first key, so only scripts that name the list first reach it.
    held: String,
    group: String,
    consumer: String,
    purpose: &'static str,
}

impl Consumer for Key {
    fn fetch(&self, receipts: &[String], most: usize) -> Request {
        let (eval, most) = (Request::new("EVAL"), most.to_string());
        match self.is_stream {
            false => (eval.args([include_str!("list.lua"), "2", &self.name, &self.held])).args([
                &receipts.len().to_string(),
                &most,
                self.purpose,
            ]),
            true => (eval.args([include_str!("stream.lua"), "1", &self.name]))
                .arg(receipts.last().map_or("0", String::as_str))
                .args([&most, self.purpose, &self.group, &self.consumer])
                .arg(ABANDONED_AFTER),
        }
    }

    fn read(&self, record: Record) -> Result<(String, Option<Item>)> {
        let pair = match record.into_values().pop() {
            Some(Value::List(pair)) => <[Value; 2]>::try_from(pair).ok(),
            _ => None,
        };
        let Some([Value::Text(receipt), content]) = pair else {
            let cause = "the server's answer to a script is not what it should be";
            return Err(Error::new(ErrorKind::Request, cause));
        };
        let item = match content {
            _ if !self.is_stream => Some(Item::Bytes(bytes(content))),
            Value::List(fields) => Some(Item::Record(entry(fields))),
            _ => None,
        };
        Ok((receipt, item))
    }

    fn acknowledge(&self, receipts: Vec<String>) -> Request {
        let request = match self.is_stream {
            false => Request::new("EVAL").args([
                include_str!("list_done.lua"),
                "2",
                &self.name,
                &self.held,
            ]),
            true => Request::new("XACK").args([&self.name, &self.group]),
        };
        request.args(receipts)
    }
}

fn bytes(value: Value) -> Vec<u8> {
    match value {
        Value::Bytes(bytes) => bytes,
        Value::Text(text) => text.into(),
        _ => Vec::new(),
    }
}

/// From names and values in turn.
fn entry(fields: Vec<Value>) -> Record {
    let mut fields = fields.into_iter();
    std::iter::from_fn(|| {
        let name = String::from_utf8_lossy(&bytes(fields.next()?)).into_owned();
        Some((name, fields.next()?))
    })
    .collect()
}
