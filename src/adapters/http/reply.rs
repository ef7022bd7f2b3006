//! The body of a reply, as bytes, messages or records.

use bytes::Bytes;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE, SET_COOKIE};
use http::response::Parts;
use http::{Method, StatusCode};
use hyper::body::{Body, Incoming};

use super::call::Form;
use super::connection::Connection;
use super::gzip::Gunzip;
use super::link::{Link, lost};
use super::{pages, status};
use crate::adapter::ReplyWriter;
use crate::adapters::dial::Watcher;
use crate::adapters::text::bad_request;
use crate::{Error, Item, Message, Result, Value};

const JSON_LINES: &[&str] = &[
    "application/x-ndjson",
    "application/ndjson",
    "application/jsonl",
    "application/x-jsonlines",
];

pub(super) fn write_head(head: &Parts, reply: &ReplyWriter) {
    let is_ours = |name: &&http::HeaderName| pages::METADATA.contains(&name.as_str());
    for name in head.headers.keys().filter(|name| !is_ours(name)) {
        // A cookie's date holds a comma.
        let separator = if name == SET_COOKIE { "\n" } else { ", " };
        let mut joined = String::new();
        for (index, value) in head.headers.get_all(name).iter().enumerate() {
            joined += if index == 0 { "" } else { separator };
            joined += &String::from_utf8_lossy(value.as_bytes());
        }
        reply.set_meta(name.as_str(), joined);
    }
    reply.set_meta("status", head.status.as_str());
}

pub(super) struct Reading<'a> {
    link: &'a mut Link,
    method: &'a Method,
    status: StatusCode,
    body: Incoming,
    gunzip: Option<Box<Gunzip>>,
    has_ended: bool,
    watcher: Watcher<'a>,
    max_reply: usize,
    /// How many more bytes may come, if all of them are held in memory.
    room: Option<usize>,
}

impl<'a> Reading<'a> {
    pub(super) fn new(
        connection: &'a mut Connection,
        method: &'a Method,
        status: StatusCode,
        body: Incoming,
        watcher: Watcher<'a>,
    ) -> Self {
        Self {
            max_reply: connection.site.max_reply,
            link: &mut connection.link,
            method,
            status,
            body,
            gunzip: None,
            has_ended: false,
            watcher,
            room: None,
        }
    }

    /// Has it decode a compressed body, which the head then describes.
    pub(super) fn decode(&mut self, head: &mut Parts) {
        self.gunzip = Gunzip::of(head, self.method);
    }

    /// Refuses a part or a coding that the request has not asked for, which would pass for the data.
    pub(super) fn check_whole(&self, head: &Parts, as_part: bool, as_coded: bool) -> Result<()> {
        let coding = head
            .headers
            .get(CONTENT_ENCODING)
            .and_then(|one| one.to_str().ok());
        let is_packing = |name: &&str| ["deflate", "br", "zstd", "compress"].contains(name);
        let cause = match coding.filter(is_packing) {
            _ if head.status == StatusCode::PARTIAL_CONTENT && !as_part => {
                "no `Range` was asked for".to_owned()
            }
            Some(name) if !as_coded => {
                format!("its reply is in `{name}`, and only gzip is decoded")
            }
            _ => return Ok(()),
        };
        Err(self.unusable(&format!(
            "{cause}; the metadata `reply=raw` takes it as it is"
        )))
    }

    /// Has the reading fail at the first sign of more than `max_reply` bytes.
    pub(super) fn limit(&mut self) -> Result<()> {
        self.room = Some(self.max_reply);
        match self.is_announced_as_large() {
            true => Err(self.too_large("its reply")),
            false => Ok(()),
        }
    }

    pub(super) async fn all(&mut self) -> Result<Vec<u8>> {
        self.limit()?;
        let mut all = Vec::new();
        while let Some(piece) = self.next().await? {
            all.extend_from_slice(&piece);
        }
        Ok(all)
    }

    pub(super) async fn write(&mut self, head: &Parts, form: Form, to: &ReplyWriter) -> Result<()> {
        let header = |name| head.headers.get(name)?.to_str().ok();
        let content_type = header(CONTENT_TYPE).unwrap_or("");
        let essence = content_type.split(';').next().unwrap_or("").trim();
        let is = |kind: &str| essence.eq_ignore_ascii_case(kind);
        let suffix = essence.rsplit(['/', '+']).next().unwrap_or("");
        let is_plain = header(CONTENT_ENCODING).is_none_or(|coding| coding == "identity");
        match form {
            Form::Bytes | Form::Raw => self.bytes(to).await,
            _ if is_plain && JSON_LINES.iter().copied().any(is) => self.lines(form, to).await,
            Form::Records => self.records(to).await,
            _ if is_plain && suffix.eq_ignore_ascii_case("json") => {
                self.message(content_type, to).await
            }
            _ => self.bytes(to).await,
        }
    }

    async fn bytes(&mut self, to: &ReplyWriter) -> Result<()> {
        while let Some(piece) = self.next().await? {
            to.send(piece.to_vec()).await;
        }
        Ok(())
    }

    /// One message, or bytes if that would be too large.
    async fn message(&mut self, content_type: &str, to: &ReplyWriter) -> Result<()> {
        if self.is_announced_as_large() {
            return self.bytes(to).await;
        }
        let mut message = Message::default();
        while let Some(piece) = self.next().await? {
            message.body.extend_from_slice(&piece);
            if message.body.len() > self.max_reply {
                to.send(message.body).await;
                return self.bytes(to).await;
            }
        }
        if !message.body.is_empty() {
            (message.meta).insert(CONTENT_TYPE.to_string(), content_type.to_owned());
            to.send(message).await;
        }
        Ok(())
    }

    /// An item for each line that is not blank. A message keeps its line break.
    async fn lines(&mut self, form: Form, to: &ReplyWriter) -> Result<()> {
        let mut line = Vec::new();
        while let Some(piece) = self.next().await? {
            for part in piece.split_inclusive(|byte| *byte == b'\n') {
                line.extend_from_slice(part);
                if line.len() > self.max_reply {
                    return Err(self.too_large("a line of its reply"));
                }
                if line.ends_with(b"\n")
                    && let Some(item) = self.line(std::mem::take(&mut line), form)?
                {
                    to.send(item).await;
                }
            }
        }
        if let Some(item) = self.line(line, form)? {
            to.send(item).await;
        }
        Ok(())
    }

    fn line(&self, line: Vec<u8>, form: Form) -> Result<Option<Item>> {
        if line.trim_ascii().is_empty() {
            return Ok(None);
        }
        let message = Item::from(Message::new(line));
        match form {
            Form::Records => (message.into_record().map(|record| Some(record.into())))
                .map_err(|error| self.unusable(&format!("in a line of its reply {error}"))),
            _ => Ok(Some(message)),
        }
    }

    async fn records(&mut self, to: &ReplyWriter) -> Result<()> {
        let all = self.all().await?;
        let text = str::from_utf8(&all).map_err(|_| self.unusable("its reply is not text"))?;
        let text = text.trim_start_matches('\u{feff}');
        if text.trim().is_empty() {
            return Ok(());
        }
        for value in Value::each_from_json(text).map_err(|error| self.no_records(&error))? {
            let Value::Record(record) = value.map_err(|error| self.no_records(&error))? else {
                return Err(self.unusable("its reply is neither an object nor an array of them"));
            };
            to.send(record).await;
        }
        Ok(())
    }

    async fn next(&mut self) -> Result<Option<Bytes>> {
        let piece = match self.gunzip.take() {
            Some(mut gunzip) => {
                let piece = self.decoded(&mut gunzip).await;
                self.gunzip = Some(gunzip);
                piece?
            }
            None => self.received().await?,
        };
        if let (Some(room), Some(piece)) = (self.room, &piece) {
            let room = room.checked_sub(piece.len());
            self.room = Some(room.ok_or_else(|| self.too_large("its reply"))?);
        }
        Ok(piece)
    }

    async fn decoded(&mut self, gunzip: &mut Gunzip) -> Result<Option<Bytes>> {
        loop {
            let piece = gunzip.next().map_err(|error| self.no_gzip(&error))?;
            if piece.is_some() || self.has_ended {
                return Ok(piece);
            }
            match self.received().await? {
                Some(piece) => gunzip.feed(piece),
                None => gunzip.finish().map_err(|error| self.no_gzip(&error))?,
            }
        }
    }

    async fn received(&mut self) -> Result<Option<Bytes>> {
        match self.link.next(&mut self.body, self.watcher).await {
            Ok(Some(piece)) => Ok(Some(piece)),
            Ok(None) => {
                self.has_ended = true;
                self.link.finish(self.watcher).await.map(|()| None)
            }
            Err(error) => {
                if let Some(Err(of_the_body)) = self.link.upload_outcome() {
                    return Err(of_the_body.with_retry_safe(false));
                }
                let when = format!("in the middle of a reply of {}", status::line(self.status));
                Err(lost(Some(self.method), &when, error))
            }
        }
    }

    fn no_gzip(&self, cause: &std::io::Error) -> Error {
        self.unusable(&format!("its gzip is damaged or cut short: {cause}"))
    }

    fn is_announced_as_large(&self) -> bool {
        self.body.size_hint().lower() > self.max_reply as u64
    }

    fn too_large(&self, what: &str) -> Error {
        let most = self.max_reply;
        self.unusable(&format!("{what} has more than {most} bytes (`max_reply`)"))
    }

    fn no_records(&self, cause: &impl std::fmt::Display) -> Error {
        self.unusable(&format!("its reply is no records: {cause}"))
    }

    /// The request itself has run.
    fn unusable(&self, cause: &str) -> Error {
        let status = status::line(self.status);
        let message = format!("the server answered {status}, but {cause}");
        bad_request(message).with_retry_safe(self.method.is_safe())
    }
}
