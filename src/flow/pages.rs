//! A [service's](crate::adapter::Model::Service) reply that comes in pages.

use std::collections::{BTreeMap, HashSet};

use futures_util::{Stream, stream};

use super::batch::LARGEST_PARCEL;
use super::id::Id;
use super::{about, refused};
use crate::{Broker, Item, Reply, Request, Result};

/// For a server that makes up a new link each time.
const MOST_PAGES: usize = 100_000;

/// How often a server may put off one page with a delay.
const MOST_DELAYS: u32 = 5;

/// The pages that one get has led to.
#[derive(Default)]
pub(super) struct Pages(HashSet<Id>);

impl Pages {
    /// The WHAT of the page after this one.
    pub(super) fn after(&mut self, reply: &Reply) -> Result<Option<String>> {
        let meta = reply.metadata();
        if let Some(cause) = meta.get("next_page_refused") {
            return Err(refused(cause));
        }
        let Some(next) = meta.get("next_page") else {
            return Ok(None);
        };
        self.0.extend(meta.get("this_page").map(Id::of));
        match self.0.len() {
            count if self.0.contains(&Id::of(next)) => Err(refused(format!(
                "the pages form a loop: page {count} leads to one that has been read"
            ))),
            MOST_PAGES.. => Err(refused(format!(
                "the reply has more than {MOST_PAGES} pages"
            ))),
            _ => Ok(Some(next.clone())),
        }
    }
}

pub(super) fn request(what: &str, meta: &BTreeMap<String, String>) -> Request {
    (meta.iter()).fold(Request::new(what.to_owned()), |request, (name, value)| {
        request.meta(name, value)
    })
}

/// All the pages of a reply as one document: one JSON array, or CSV with one header.
pub(crate) struct Joined<'a> {
    broker: &'a Broker,
    target: &'a str,
    meta: BTreeMap<String, String>,
    pages: Pages,
    state: State,
    media_type: String,
    /// Whether an array is open, and whether it has an element.
    array: Option<bool>,
    header: Option<Vec<u8>>,
}

enum State {
    /// The reply has one page, which passes as it is.
    Single(Reply),
    Reading(Reply),
    Between(Result<Option<String>>),
}

impl<'a> Joined<'a> {
    /// `first` is the reply of `target` to a get with `meta`.
    pub(crate) fn new(
        broker: &'a Broker,
        target: &'a str,
        meta: BTreeMap<String, String>,
        first: Reply,
    ) -> Self {
        let media_type = first.metadata().get("content-type");
        Self {
            broker,
            target,
            meta,
            pages: Pages::default(),
            media_type: media_type.map_or_else(String::new, |text| text.to_lowercase()),
            state: match Self::is_paged(&first) {
                true => State::Reading(first),
                false => State::Single(first),
            },
            array: None,
            header: None,
        }
    }

    pub(crate) fn is_paged(reply: &Reply) -> bool {
        !matches!(Pages::default().after(reply), Ok(None))
    }

    pub(crate) fn into_stream(self) -> impl Stream<Item = Result<Item>> + 'a {
        stream::try_unfold(self, |mut joined| async move {
            Ok(joined.next().await?.map(|item| (item, joined)))
        })
    }

    pub(super) async fn next(&mut self) -> Result<Option<Item>> {
        let mut page = Vec::new();
        loop {
            match &mut self.state {
                State::Single(reply) => return reply.next().await.transpose(),
                State::Reading(reply) => match reply.next().await.transpose()? {
                    Some(record @ Item::Record(_)) => return Ok(Some(record)),
                    Some(item) => page.extend(item.into_bytes()?),
                    None => {
                        self.state = State::Between(self.pages.after(reply));
                        if !page.is_empty() {
                            return Ok(Some(self.join(&page).into()));
                        }
                    }
                },
                State::Between(Ok(Some(what))) => {
                    let request = what.clone();
                    self.state = State::Reading(self.get(&request).await?);
                }
                State::Between(Ok(None)) => {
                    return Ok(self.array.take().map(|_| b"]\n".to_vec().into()));
                }
                State::Between(Err(error)) => return Err(error.clone()),
            }
            if page.len() > LARGEST_PARCEL {
                let mib = LARGEST_PARCEL >> 20;
                return Err(refused(format!("a page has more than {mib} MiB")));
            }
        }
    }

    async fn get(&self, what: &str) -> Result<Reply> {
        let mut delays = 0;
        loop {
            let error = match self
                .broker
                .get(self.target, request(what, &self.meta))
                .await
            {
                Ok(reply) => return Ok(reply),
                Err(error) => error,
            };
            let Some(delay) = error.retry_after().filter(|_| delays < MOST_DELAYS) else {
                return Err(about(format!("page {}", self.pages.0.len() + 1), error));
            };
            tokio::time::sleep(delay).await;
            delays += 1;
        }
    }

    /// What a page adds to the document.
    fn join(&mut self, page: &[u8]) -> Vec<u8> {
        let is_json = self.media_type.contains("json");
        let is_csv = self.media_type.starts_with("text/csv");
        let unmarked = page.strip_prefix("\u{feff}".as_bytes()).unwrap_or(page);
        let is_lines = self.media_type.contains("ndjson") || self.media_type.contains("jsonl");
        if let [b'[', elements @ .., b']'] = unmarked.trim_ascii()
            && is_json
            && !is_lines
        {
            let elements = elements.trim_ascii();
            let joint = match self.array {
                None => "[",
                Some(true) if !elements.is_empty() => ",",
                Some(_) => "",
            };
            self.array = Some(self.array == Some(true) || !elements.is_empty());
            return [joint.as_bytes(), elements].concat();
        }
        let mut rest = if is_json { unmarked } else { page };
        if is_csv {
            let mut lines = unmarked.split_inclusive(|byte| *byte == b'\n');
            let first = lines.next().unwrap_or_default();
            match &self.header {
                None => self.header = Some(first.trim_ascii_end().to_vec()),
                Some(header) if header == first.trim_ascii_end() => rest = &unmarked[first.len()..],
                Some(_) => rest = unmarked,
            }
        }
        let close = self.array.take().map_or("", |_| "]\n");
        let lacks_break = (is_json || is_csv) && rest.last().is_some_and(|byte| *byte != b'\n');
        let end = if lacks_break { "\n" } else { "" };
        [close.as_bytes(), rest, end.as_bytes()].concat()
    }
}
