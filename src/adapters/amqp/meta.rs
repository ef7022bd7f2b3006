//! A message's properties and headers as metadata, and back.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use lapin::BasicProperties;
use lapin::message::Delivery;
use lapin::types::{AMQPValue, FieldTable, ShortString};
use serde_json::{Value as Json, json};

use super::failure::short;
use crate::adapters::text::bad_request;
use crate::{Message, Result};

type Meta = BTreeMap<String, String>;
type Read = fn(&BasicProperties) -> &Option<ShortString>;
type Write = fn(BasicProperties, ShortString) -> BasicProperties;
type P = BasicProperties;

/// The properties that are text.
const TEXTS: &[(&str, Read, Write)] = &[
    ("app_id", P::app_id, P::with_app_id),
    (
        "content_encoding",
        P::content_encoding,
        P::with_content_encoding,
    ),
    ("content_type", P::content_type, P::with_content_type),
    ("correlation_id", P::correlation_id, P::with_correlation_id),
    ("expiration", P::expiration, P::with_expiration),
    ("message_id", P::message_id, P::with_message_id),
    ("reply_to", P::reply_to, P::with_reply_to),
    ("type", P::kind, P::with_type),
    ("user_id", P::user_id, P::with_user_id),
];

const OTHER_PROPERTIES: &[&str] = &["persistent", "priority", "timestamp"];

/// What a get says about the way that a message came.
const DELIVERY: &[&str] = &["exchange", "routing_key", "redelivered"];

/// What the server would refuse or misread in a message that is passed on: the first publisher's
/// name, and headers of its own that must be lists.
const NOT_PASSED_ON: &[&str] = &["user_id", "CC", "BCC", "x-death"];

/// Goes before the name of a header that would be taken for something else.
const HEADER: &str = "header.";

const TRANSIENT: u8 = 1;
const PERSISTENT: u8 = 2;

pub(super) fn message(delivery: Delivery) -> Message {
    let mut message = Message::new(delivery.data);
    let mut add = |name: &str, value: Option<String>| {
        (message.meta).extend(value.map(|value| (name.to_owned(), value)));
    };
    add("exchange", Some(delivery.exchange.into()));
    add("routing_key", Some(delivery.routing_key.into()));
    add("redelivered", Some(delivery.redelivered.to_string()));
    let properties = &delivery.properties;
    for (name, read, _) in TEXTS {
        add(name, read(properties).clone().map(Into::into));
    }
    let persistent = properties.delivery_mode().map(|mode| mode == PERSISTENT);
    add("persistent", persistent.map(|yes| yes.to_string()));
    add("priority", properties.priority().map(|n| n.to_string()));
    add("timestamp", properties.timestamp().map(|n| n.to_string()));
    for (name, value) in properties.headers().iter().flatten() {
        let (name, value) = match to_json(value) {
            Json::String(text) => (name.as_str(), text),
            other => (name.as_str(), other.to_string()),
        };
        match is_reserved(name) {
            true => add(&format!("{HEADER}{name}"), Some(value)),
            false => add(name, Some(value)),
        }
    }
    message
}

fn is_reserved(name: &str) -> bool {
    TEXTS.iter().any(|(known, ..)| *known == name)
        || OTHER_PROPERTIES.contains(&name)
        || DELIVERY.contains(&name)
        || name.starts_with(HEADER)
}

fn to_json(value: &AMQPValue) -> Json {
    let bytes = |bytes: &[u8]| json!(BASE64_STANDARD.encode(bytes));
    match value {
        AMQPValue::Void => Json::Null,
        AMQPValue::Boolean(value) => json!(value),
        AMQPValue::ShortShortInt(value) => json!(value),
        AMQPValue::ShortShortUInt(value) => json!(value),
        AMQPValue::ShortInt(value) => json!(value),
        AMQPValue::ShortUInt(value) => json!(value),
        AMQPValue::LongInt(value) => json!(value),
        AMQPValue::LongUInt(value) => json!(value),
        AMQPValue::LongLongInt(value) => json!(value),
        AMQPValue::Timestamp(value) => json!(value),
        AMQPValue::Float(value) => json!(value),
        AMQPValue::Double(value) => json!(value),
        AMQPValue::DecimalValue(number) => {
            json!(format!("{}e-{}", number.value.cast_signed(), number.scale))
        }
        AMQPValue::ShortString(text) => json!(text.as_str()),
        AMQPValue::LongString(text) => {
            str::from_utf8(text.as_bytes()).map_or_else(|_| bytes(text.as_bytes()), Json::from)
        }
        AMQPValue::ByteArray(array) => bytes(array.as_slice()),
        AMQPValue::FieldArray(values) => values.into_iter().map(to_json).collect(),
        AMQPValue::FieldTable(fields) => (fields.into_iter())
            .map(|(name, value)| (name.as_str(), to_json(value)))
            .collect(),
    }
}

/// Refuses a request's metadata where it looks like a way to route a message.
pub(super) fn check(request: &Meta) -> Result<()> {
    match DELIVERY.iter().find(|name| request.contains_key(**name)) {
        Some(name) => Err(bad_request(format!(
            "`{name}` cannot be set as metadata; to publish to an exchange, name it in place of \
             the queue and give the routing key as the argument"
        ))),
        None => Ok(()),
    }
}

/// The properties of a message with the metadata `own`, which that of its `request` outranks, and
/// a bound on their size in a frame.
pub(super) fn properties(own: &Meta, request: &Meta) -> Result<(BasicProperties, usize)> {
    let passes = |name: &str| !DELIVERY.contains(&name) && !NOT_PASSED_ON.contains(&name);
    let own = (own.iter()).filter(|(name, _)| passes(name) && !request.contains_key(*name));
    let mut properties = BasicProperties::default().with_delivery_mode(PERSISTENT);
    let (mut headers, mut size) = (BTreeMap::new(), 32);
    for (name, value) in own.chain(request) {
        size += name.len() + value.len() + 6;
        let must_be = |what: &str| bad_request(format!("the metadata `{name}` must be {what}"));
        properties = match (name.as_str(), TEXTS.iter().find(|text| text.0 == name)) {
            ("persistent", _) => match value.to_ascii_lowercase().parse() {
                Ok(true) => properties,
                Ok(false) => properties.with_delivery_mode(TRANSIENT),
                Err(_) => return Err(must_be("true or false")),
            },
            ("priority", _) => {
                let priority = value.parse().map_err(|_| must_be("a number from 0 to 255"));
                properties.with_priority(priority?)
            }
            ("timestamp", _) => {
                let seconds = value
                    .parse()
                    .map_err(|_| must_be("whole seconds since 1970"));
                properties.with_timestamp(seconds?)
            }
            ("expiration", _) if value.parse::<u64>().is_err() => {
                return Err(must_be("a number of milliseconds"));
            }
            (_, Some((_, _, write))) => {
                write(properties, short(&format!("the metadata `{name}`"), value)?)
            }
            (_, None) => {
                let name = name.strip_prefix(HEADER).unwrap_or(name);
                let value = AMQPValue::LongString(value.as_str().into());
                headers.insert(short("a header's name", name)?, value);
                properties
            }
        };
    }
    if !headers.is_empty() {
        properties = properties.with_headers(FieldTable::from(headers));
    }
    Ok((properties, size))
}
