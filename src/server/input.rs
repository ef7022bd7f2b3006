//! What a call sends, within its limits.

#[cfg(feature = "_fuzz")]
pub(crate) mod fuzz;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::extract::FromRequest;
use axum::http::StatusCode;
use futures_util::{StreamExt, stream};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use tokio::sync::SemaphorePermit;
use tokio::time::timeout;
use utoipa::ToSchema;

use super::app::App;
use super::problem::{Answer, Problem};
use crate::{BoxError, Priority, Record, Request, Value};

/// The most JSON that a get or put may have.
pub const LARGEST_CALL_MIB: usize = 16;

/// What a body may be.
pub(super) struct Limit {
    mib: usize,
    /// Counts its values, before it is parsed.
    count: fn(&[u8]) -> usize,
}

/// That of a get or put, and that of any other call.
const LARGEST_REQUEST: Limit = Limit {
    mib: LARGEST_CALL_MIB,
    count: values_in,
};
pub(super) const LARGEST_SETTINGS: Limit = Limit {
    mib: 4,
    count: values_in_settings,
};

/// A parsed value takes far more memory than its text: up to about this many bytes.
const VALUE_BYTES: usize = 300;
const MOST_VALUES: usize = 500_000;

/// In KiB, what all bodies together may take, as text and once they are parsed.
pub(super) const ROOM_FOR_BODIES: usize = 1 << 20;

/// The client's fault, where it fails a put from within its body.
#[derive(Debug)]
pub(super) struct TooSlow;

impl std::fmt::Display for TooSlow {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("the body did not arrive in time")
    }
}

impl std::error::Error for TooSlow {}

/// One body's part of the [`ROOM_FOR_BODIES`].
#[derive(Default)]
pub(super) struct Share<'a>(Option<SemaphorePermit<'a>>);

impl<'a> Share<'a> {
    fn grow(&mut self, app: &'a App, bytes: usize) -> Answer<()> {
        let more = app
            .room
            .try_acquire_many(bytes.div_ceil(1024) as u32)
            .map_err(|_| {
                let detail = "the calls under way have used up the memory for bodies";
                Problem::new(StatusCode::SERVICE_UNAVAILABLE, "overloaded", detail)
            })?;
        match &mut self.0 {
            Some(held) => held.merge(more),
            none => *none = Some(more),
        }
        Ok(())
    }
}

/// About how many values a JSON text holds, without parsing it.
fn values_in(text: &[u8]) -> usize {
    let (mut count, mut in_string, mut bytes) = (0, false, text.iter());
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => in_string = !in_string,
            b'\\' => drop(bytes.next()),
            b',' | b'[' | b'{' if !in_string => count += 1,
            _ => {}
        }
    }
    count
}

/// The same for settings, in JSON or TOML. Their parsers give each table the memory of several
/// values, and in TOML a single dot begins one.
fn values_in_settings(text: &[u8]) -> usize {
    let count = |byte: &u8| match byte {
        b'.' | b'[' | b'{' => 5,
        b',' | b'=' => 1,
        _ => 0,
    };
    text.iter().map(count).sum()
}

/// A whole body, which has the client's timeout to arrive.
pub(super) async fn whole(app: &App, body: Body, limit: Limit) -> Answer<(String, Share<'_>)> {
    let Limit { mib, count } = limit;
    let too_large = || {
        let detail = format!("the body has more than {mib} MiB, or more than {MOST_VALUES} values");
        Problem::new(StatusCode::PAYLOAD_TOO_LARGE, "too_large", detail)
    };
    if body.size_hint().lower() > (mib << 20) as u64 {
        return Err(too_large());
    }
    let read = async {
        let (mut chunks, mut bytes, mut share) =
            (body.into_data_stream(), Vec::new(), Share::default());
        while let Some(chunk) = chunks.next().await {
            let chunk = chunk.map_err(|_| Problem::bad("the body is cut short"))?;
            if bytes.len() + chunk.len() > mib << 20 {
                return Err(too_large());
            }
            share.grow(app, 2 * chunk.len())?;
            bytes.extend_from_slice(&chunk);
        }
        match count(&bytes) {
            count @ ..=MOST_VALUES => share.grow(app, count * VALUE_BYTES)?,
            _ => return Err(too_large()),
        }
        let text = String::from_utf8(bytes).map_err(|_| Problem::bad("the body is not UTF-8"))?;
        Ok((text, share))
    };
    let slow = |_| Problem::new(StatusCode::REQUEST_TIMEOUT, "timeout", TooSlow.to_string());
    (timeout(app.options.client_timeout, read).await).map_err(slow)?
}

/// No body counts as `{}`. The parser's own words are not passed on where they quote a value.
fn parse<'a, T: Deserialize<'a>>(text: &'a str) -> Answer<T> {
    let text = text.trim_start_matches('\u{feff}');
    let text = if text.trim().is_empty() { "{}" } else { text };
    if !text.trim_start().starts_with('{') {
        return Err(Problem::bad("the body must be a JSON object"));
    }
    serde_json::from_str(text).map_err(|error| {
        let cause = error.to_string();
        let cause = match cause
            .rsplit_once(", expected ")
            .filter(|_| cause.starts_with("invalid "))
        {
            Some((_, expected)) => format!("expected {expected}"),
            None => cause,
        };
        Problem::bad(format!(
            "the body is not the JSON that this call takes: {cause}"
        ))
    })
}

/// A JSON object, whatever its `Content-Type` says.
pub(super) struct Json<T>(pub(super) T);

impl<T: DeserializeOwned> FromRequest<Arc<App>> for Json<T> {
    type Rejection = Problem;

    async fn from_request(request: axum::extract::Request, app: &Arc<App>) -> Answer<Self> {
        parse(&whole(app, request.into_body(), LARGEST_SETTINGS).await?.0).map(Self)
    }
}

pub(super) fn duration(key: &str, text: &str, longest: Duration) -> Answer<Duration> {
    let time = humantime::parse_duration(&text.to_lowercase())
        .ok()
        .filter(|time| *time <= longest);
    let longest = humantime::format_duration(longest);
    time.ok_or_else(|| {
        Problem::bad(format!(
            "`{key}` must be a duration such as \"5s\", of at most {longest}"
        ))
    })
}

/// A get or a put.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Call<'a> {
    /// In the resource's own language: a query, a table, a command, a path or a queue.
    what: String,
    /// Always sent as data. Numbers keep every digit.
    #[serde(borrow)]
    #[schema(value_type = Option<Vec<serde_json::Value>>)]
    args: Option<&'a RawValue>,
    /// What a put sends, as objects.
    #[serde(borrow)]
    #[schema(value_type = Option<Vec<Object>>)]
    records: Option<&'a RawValue>,
    /// What a put sends, as text.
    body: Option<String>,
    /// The columns that make a put of records an upsert.
    #[serde(default)]
    key: Vec<String>,
    /// Such as the headers of a mail, a message or an HTTP request.
    #[serde(default)]
    meta: BTreeMap<String, String>,
    /// The most messages that a get takes from a queue.
    batch: Option<u16>,
    /// How long a get waits for a queue's first message, such as `5s`.
    wait: Option<String>,
    /// How long to wait for a connection, in the place of the resource's `wait_timeout`.
    wait_timeout: Option<String>,
    priority: Option<Urgency>,
    /// Whether it may be repeated once if its connection fails.
    #[serde(default)]
    idempotent: bool,
}

/// The queue to wait in. `high` is for those who manage the resource.
#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum Urgency {
    High,
    Normal,
    Low,
}

const LONGEST_WAIT: Duration = Duration::from_secs(600);

/// With `what` in the query, the body is the bytes to send. Otherwise it is a [`Call`].
pub(super) async fn request<'a>(
    app: &'a App,
    query: Option<&str>,
    body: Body,
    manages: bool,
) -> Answer<(Request, Share<'a>)> {
    if let Some(query) = query {
        let request = of_query(query, body, app.options.client_timeout)?;
        return Ok((request, Share::default()));
    }
    let (text, share) = whole(app, body, LARGEST_REQUEST).await?;
    let call: Call<'_> = parse(&text)?;
    // Not so for a put of bytes, whose client may read nothing until it has sent them all.
    let mut request = Request::new(call.what)
        .stream_reply()
        .args(list("args", call.args)?)
        .key(call.key);
    request =
        (call.meta.into_iter()).fold(request, |request, (name, value)| request.meta(name, value));
    request = match (call.records, call.body) {
        (Some(_), Some(_)) => return Err(Problem::bad("give `records` or `body`, not both")),
        (records @ Some(_), None) => request.body(records_of(list("records", records)?)?),
        (None, Some(text)) => request.body(text),
        (None, None) => request,
    };
    if let Some(wait) = call.wait {
        request = request.wait_for_first(duration("wait", &wait, LONGEST_WAIT)?);
    }
    if let Some(limit) = call.wait_timeout {
        request = request.wait_timeout(duration("wait_timeout", &limit, LONGEST_WAIT)?);
    }
    if call.idempotent {
        request = request.idempotent();
    }
    let priority = match call.priority {
        Some(Urgency::High) if manages => Priority::High,
        Some(Urgency::High) => {
            return Err(Problem::forbidden(
                "high priority is for the owner and for admins",
            ));
        }
        Some(Urgency::Low) => Priority::Low,
        Some(Urgency::Normal) | None => Priority::Normal,
    };
    let request = request.batch(call.batch.unwrap_or(1).into());
    Ok((request.priority(priority), share))
}

fn list(key: &str, raw: Option<&RawValue>) -> Answer<Vec<Value>> {
    match raw.map(RawValue::get) {
        None => Ok(Vec::new()),
        Some(list) if list.starts_with('[') => (Value::each_from_json(list))
            .and_then(Iterator::collect)
            .map_err(|error| Problem::bad(format!("`{key}`: {error}"))),
        Some(_) => Err(Problem::bad(format!("`{key}` must be a list"))),
    }
}

fn records_of(values: Vec<Value>) -> Answer<Vec<Record>> {
    let record = |(nth, value)| match value {
        Value::Record(record) => Ok(record),
        _ => Err(Problem::bad(format!("record {nth} is not an object"))),
    };
    (1..).zip(values).map(record).collect()
}

fn of_query(query: &str, body: Body, patience: Duration) -> Answer<Request> {
    let pairs = form_urlencoded::parse(query.as_bytes()).into_owned();
    let wrong = || {
        Problem::bad("the query takes `what` once, and any number of `arg` and `meta=NAME=VALUE`")
    };
    let (what, others): (Vec<_>, Vec<_>) = pairs.partition(|(key, _)| key == "what");
    let [(_, what)] = <[_; 1]>::try_from(what).map_err(|_| wrong())?;
    let mut request = Request::new(what);
    for (key, value) in others {
        request = match (&*key, value.split_once('=')) {
            ("arg", _) => request.arg(value),
            ("meta", Some((name, value))) => request.meta(name, value),
            _ => return Err(wrong()),
        };
    }
    let chunks = stream::try_unfold(body.into_data_stream(), move |mut chunks| async move {
        let chunk = timeout(patience, chunks.next())
            .await
            .map_err(|_| TooSlow)?;
        Ok::<_, BoxError>(chunk.transpose()?.map(|chunk| (Vec::from(chunk), chunks)))
    });
    Ok(request.body(crate::Body::from_stream(chunks)))
}
