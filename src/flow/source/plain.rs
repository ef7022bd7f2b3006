//! Any get. It keeps no checkpoint: each poll repeats it, and reads all the pages of its reply.

use async_trait::async_trait;
use futures_util::{StreamExt, stream};
use tokio::time::{Instant, timeout_at};

use super::feed::{Feed, whole};
use super::progress::Progress;
use super::{Base, OpenSource, Purpose, Remaining, release};
use crate::flow::batch::Batch;
use crate::flow::id::Id;
use crate::flow::pages::{self, Pages};
use crate::flow::parcel::{CONTENT_TYPE, Label, Meta};
use crate::flow::refused;
use crate::{Item, Reply, Result, Scope};

pub(super) struct Plain {
    base: Base,
    scope: Option<Scope>,
    state: State,
    pages: Pages,
    page: Page,
}

/// One get, which begins again if its reply breaks off.
struct Page {
    /// `None` for the first.
    what: Option<String>,
    next: Result<Option<String>>,
    /// What its records' ids are made of. Those of another poll are other records.
    id: Id,
    read: Progress,
    /// What is acknowledged, and so is passed over when it comes again.
    done: Progress,
    /// Whether that is all of it, and whether its scope has then committed.
    is_delivered: bool,
    is_settled: bool,
    /// Whether something is acknowledged since it last began, and how often it has then broken off.
    is_partly_done: bool,
    restarts: u32,
}

impl Page {
    fn new(what: Option<String>) -> Self {
        Self {
            what,
            next: Ok(None),
            id: Id::random(),
            read: Progress::default(),
            done: Progress::default(),
            is_delivered: false,
            is_settled: false,
            is_partly_done: false,
            restarts: 0,
        }
    }

    /// The id of what was read last, unless that is delivered already.
    fn fresh_id(&self) -> Option<Id> {
        (self.read.rows() > self.done.rows()).then(|| self.read.id(self.id))
    }
}

enum State {
    Unasked,
    /// With the number of items so far.
    Items(Box<Reply>, u64),
    Rows(Box<Feed>),
    Drained,
}

impl Plain {
    pub(super) fn open(base: Base) -> Result<Self> {
        let it = format!("a get of `{}` that keeps no checkpoint", base.type_name);
        base.takes_only(&it, &["args", "meta"])?;
        Ok(Self {
            base,
            scope: None,
            state: State::Unasked,
            pages: Pages::default(),
            page: Page::new(None),
        })
    }

    async fn ask(&mut self) -> Result<Reply> {
        let from = &self.base.from;
        let request = match &self.page.what {
            Some(what) => pages::request(what, &from.meta),
            None => pages::request(&from.what, &from.meta).args(&from.args),
        };
        let scope = self.scope.insert(self.base.scope());
        let reply = scope.get(&from.resource, request).await?;
        (self.page.next, self.page.read) = (self.pages.after(&reply), Progress::default());
        Ok(reply)
    }

    /// For a reply that no longer begins with what is delivered of it.
    async fn start_over(&mut self, batch: &Batch<'_>) -> Result<Remaining> {
        if batch.plan.to.end.key.is_empty() && !self.page.is_delivered {
            return Err(refused(format!(
                "the reply of `{}` broke off after {} records, and now begins with others; only \
                 with a `key` in `to` could it be read again without repeats",
                self.base.from.resource,
                self.page.done.rows()
            )));
        }
        (self.page.done, self.page.is_delivered) = (Progress::default(), false);
        self.give_back().await;
        Ok(Remaining::More)
    }

    /// Takes a reply that has turned out to be bytes.
    async fn take_bytes(&mut self, first: Item, batch: &mut Batch<'_>) -> Result<()> {
        let State::Items(reply, _) = std::mem::replace(&mut self.state, State::Drained) else {
            return Ok(());
        };
        let label = Label::new(self.base.from.resource.clone(), media_type(&reply));
        let items = stream::iter([Ok(first)]).chain(reply);
        match batch.plan.format_of_message(label.meta.get(CONTENT_TYPE)) {
            Some(format) => self.state = State::Rows(Box::new(Feed::new(format, label, items))),
            None => {
                let bytes = whole(items, &label.origin).await?;
                self.page.read.add_bytes(&bytes);
                if let Some(id) = self.page.fresh_id() {
                    batch.add_bytes(bytes, &label, id)?;
                }
            }
        }
        Ok(())
    }
}

/// The one header that travels on. Others, such as cookies, are for the caller alone.
fn media_type(reply: &Reply) -> Meta {
    let found = reply.metadata().get("content-type").cloned();
    Meta::from_iter(found.map(|value| (CONTENT_TYPE.to_owned(), value)))
}

/// `None` if the batch's time is up first.
async fn in_time<T>(deadline: Option<Instant>, work: impl Future<Output = T>) -> Option<T> {
    match deadline {
        Some(deadline) => timeout_at(deadline, work).await.ok(),
        None => Some(work.await),
    }
}

#[async_trait]
impl OpenSource for Plain {
    async fn fetch(&mut self, batch: &mut Batch<'_>) -> Result<Remaining> {
        let page = &mut self.page;
        match &mut self.state {
            State::Unasked if page.restarts >= batch.flow.attempts => {
                return Err(refused(format!(
                    "the reply of `{}` has broken off {} times",
                    self.base.from.resource, page.restarts
                )));
            }
            State::Unasked => self.state = State::Items(Box::new(self.ask().await?), 0),
            State::Drained => {
                (self.page, self.state) = (Page::new(page.next.clone()?), State::Unasked);
                if self.page.what.is_none() {
                    self.pages = Pages::default();
                    return Ok(Remaining::Empty);
                }
            }
            State::Items(reply, count) => {
                let Some(next) = in_time(batch.deadline(), Reply::next(reply)).await else {
                    return Ok(Remaining::More);
                };
                *count += 1;
                let origin = format!("{}, item {count}", self.base.from.resource);
                // The whole answer of a service, which may be a long list or an empty one.
                let is_answer = reply.metadata().contains_key("status");
                let needs_records = batch.plan.format_of_message(None).is_some();
                match next.transpose()? {
                    Some(Item::Record(record)) => {
                        page.read.add_values(record.values());
                        if let Some(id) = page.fresh_id() {
                            batch.add_record(record, &Label::new(origin, Meta::new()), id)?;
                        }
                    }
                    Some(Item::Message(message)) if !(is_answer && needs_records) => {
                        let meta = if is_answer {
                            media_type(reply)
                        } else {
                            message.meta
                        };
                        page.read.add_bytes(&message.body);
                        if let Some(id) = page.fresh_id() {
                            batch.add_message(message.body, origin, meta, id)?;
                        }
                    }
                    Some(bytes) => self.take_bytes(bytes, batch).await?,
                    None => self.state = State::Drained,
                }
            }
            State::Rows(feed) => {
                match in_time(batch.deadline(), feed.refill()).await.transpose()? {
                    Some(false) => self.state = State::Drained,
                    _ if page.read.rows() < page.done.rows() => {
                        if let Some(row) = feed.next() {
                            page.read.add(&row);
                        }
                    }
                    _ => feed.pour(batch, |row| {
                        page.read.add(row);
                        page.read.id(page.id)
                    })?,
                }
            }
        }
        let (read, done) = (self.page.read, self.page.done);
        let is_drained = matches!(self.state, State::Drained);
        if read != done && (read.rows() == done.rows() || is_drained && read.rows() < done.rows()) {
            return self.start_over(batch).await;
        }
        Ok(match is_drained {
            true => Remaining::Closed,
            false => Remaining::More,
        })
    }

    async fn acknowledge(&mut self) -> Result<()> {
        if self.base.purpose == Purpose::Preview {
            return Ok(());
        }
        let page = &mut self.page;
        (page.done, page.is_partly_done) = (page.read, true);
        page.is_delivered = matches!(self.state, State::Drained);
        if let Some(scope) = self.scope.take_if(|_| page.is_delivered) {
            scope.commit().await?;
            page.is_settled = true;
        }
        Ok(())
    }

    fn repeats(&self) -> bool {
        true
    }

    fn has_moved_on(&self) -> bool {
        self.page.is_settled && matches!(self.page.next, Ok(None))
    }

    async fn give_back(&mut self) {
        if !self.page.is_settled {
            self.page.restarts += u32::from(std::mem::take(&mut self.page.is_partly_done));
            self.state = State::Unasked;
        }
        release(&mut self.scope).await;
    }
}
