//! Opening a file at the place up to which it is delivered.

use std::sync::Arc;

use futures_util::TryStreamExt;

use super::bytes;
use super::listing::{File, Listing};
use super::mark::Mark;
use super::sequel::{self, Ending, Raw, Tail};
use super::{Current, Folder};
use crate::flow::batch::Batch;
use crate::flow::format::Format;
use crate::flow::parcel::{FILE_NAME, Label, Meta};
use crate::flow::source::feed::{Feed, whole};
use crate::flow::source::progress::Progress;
use crate::flow::source::{Purpose, release};
use crate::flow::{After, Parcel, refused};
use crate::{Item, Reply, Request, Result, Scope};

impl Folder {
    /// Makes `file` the current one, unless it has to be begun once more.
    pub(super) async fn begin(&mut self, file: File, batch: &mut Batch<'_>) -> Result<()> {
        let meta = Meta::from([(FILE_NAME.to_owned(), file.name.clone())]);
        let label = Label::new(self.origin(&file.name), meta);
        let format = batch.plan.format_of_file(&file.name)?;
        let is_it = |mark: &Mark| match self.after {
            After::Keep => mark.is_of_kept(&file),
            _ => mark.is_of(&file),
        };
        let known = self.checkpoint.get::<Mark>(&file.path)?.filter(is_it);
        let is_known = known.is_some();
        let mut mark = match (known, &format, file.taken) {
            (Some(mark), ..) => mark,
            (None, Some(format), Some(taken)) if taken < file.version.size => {
                self.recount(&file, taken, format, &label).await?
            }
            (None, ..) => Mark::default(),
        };
        let is_new = mark.absent_since.take().is_some() || mark.id.is_none();
        let id = mark.identify(&label.origin, &file);
        if !is_known {
            self.set_aside(&file.path).await?;
        }
        if is_new {
            self.checkpoint.set(&file.path, &mark).await?;
        }
        let (scope, reply) = self.get(&file).await?;
        // A file that has changed is delivered anew, if it moves as bytes.
        let whole_id = id.and(serde_json::to_vec(&file.version).unwrap_or_default());
        let is_large = file.version.size > batch.flow.batch_bytes as u64;
        let mut current = Current {
            file,
            id,
            mark,
            scope: Some(scope),
            feed: None,
            ending: None,
            is_bytes: format.is_none(),
        };
        match (format, self.base.purpose) {
            (Some(format), _) => {
                if !self.resume(&mut current, format, &label, reply).await? {
                    // Another file under the same name, or the same with its rows changed.
                    release(&mut current.scope).await;
                    if current.mark.identity != current.file.identity || !self.is_local {
                        self.set_aside(&current.file.path).await?;
                    }
                    let mut anew = Mark::default();
                    anew.identify(&label.origin, &current.file);
                    return self.checkpoint.set(&current.file.path, &anew).await;
                }
            }
            // Only its deletion or its move is left to do.
            (None, _) if current.mark.whole.as_ref() == Some(&current.file.version) => {}
            (None, Purpose::Deliver { streams: true } | Purpose::Preview) if is_large => {
                batch.large = Some((reply, Parcel::unread(&label, whole_id)));
            }
            (None, _) => {
                let items = bytes::as_announced(reply, label.origin.clone()).map_ok(Item::from);
                batch.add_bytes(whole(items, &label.origin).await?, &label, whole_id)?;
            }
        }
        self.current = Some(current);
        Ok(())
    }

    async fn get(&mut self, file: &File) -> Result<(Scope, Reply)> {
        let request = Request::new(format!("{}{}", self.folder, file.path));
        let request = match &self.after {
            After::Delete => request.meta("after", "delete"),
            After::Move(folder) => request.meta("after", "move").meta("move_to", folder),
            After::Keep => request.meta("after", "keep"),
        };
        let request = match self.listing {
            Listing::Repeated => request,
            // A failure store's files get their names when they are whole.
            Listing::Once | Listing::Over => request.meta("linger", "0s"),
        };
        let mut scope = self.base.scope();
        let request = request.meta("flow", &self.base.flow);
        let reply = scope.get(&self.base.from.resource, request).await?;
        // It is being written again or has been replaced, and must settle anew.
        if bytes::announced_size(&reply).is_some_and(|size| size != file.version.size) {
            return Err(bytes::wrong_size(&self.origin(&file.name)));
        }
        let times = (reply.metadata().get("modified")).zip(file.version.modified.as_ref());
        if self.is_local && times.is_some_and(|(is, was)| is != was) {
            let origin = self.origin(&file.name);
            return Err(refused(format!(
                "{origin}: it has changed since its folder was listed"
            )));
        }
        Ok((scope, reply))
    }

    /// What was delivered of a file that was consumed with `taken` bytes, and has grown.
    async fn recount(
        &mut self,
        file: &File,
        taken: u64,
        format: &Format,
        label: &Arc<Label>,
    ) -> Result<Mark> {
        let ending = self.checkpoint.get::<Ending>(&Ending::key(&file.name))?;
        let mut mark = Mark {
            lead: (ending.filter(|one| one.size == taken))
                .map_or_else(Raw::default, |one| one.lead),
            ..Mark::default()
        };
        let (scope, reply) = self.get(file).await?;
        let read = bytes::first(bytes::as_announced(reply, label.origin.clone()), taken);
        let read = bytes::after(mark.lead.0.clone(), read).map_ok(Item::from);
        let mut feed = Feed::new(format.clone(), label.clone(), read);
        while feed.refill().await? {
            while let Some(row) = feed.next() {
                mark.add(&row);
            }
        }
        drop(feed);
        release(&mut Some(scope)).await;
        Ok(mark)
    }

    /// Gives `current` the rows that are not delivered. False if it does not begin with the others.
    async fn resume(
        &mut self,
        current: &mut Current,
        format: Format,
        label: &Arc<Label>,
        reply: Reply,
    ) -> Result<bool> {
        let Current { file, mark, .. } = current;
        let mut read = bytes::as_announced(reply, label.origin.clone());
        if file.version.is_open {
            read = bytes::whole_lines(read);
        }
        let (tail, mut opening) = (Tail::default(), Vec::new());
        let may_continue = self.after != After::Keep
            && self.listing == Listing::Repeated
            && format.extension() != "json";
        if may_continue {
            let own = bytes::opening(&mut read, 2 * sequel::LONGEST).await?;
            let seen = &own[..own.len().min(2 * sequel::LONGEST)];
            if mark.progress == Progress::default() {
                mark.lead = Raw(self.lead(file, seen, &label.origin)?);
            } else if !mark.lead.0.is_empty() && seen.starts_with(&mark.lead.0) {
                return Ok(false);
            }
            opening = [&mark.lead.0[..], seen].concat();
            read = tail.watch(bytes::after([mark.lead.0.clone(), own].concat(), read));
        }
        let mut feed = Feed::new(format, label.clone(), read.map_ok(Item::from));
        feed.refill().await?;
        let first_row =
            (feed.peek()).map(|row| row.as_ref().map_or_else(|fault| fault.line, |row| row.line));
        let Some(place) = mark.progress.pass_over(mark.before_last, &mut feed).await? else {
            return Ok(false);
        };
        mark.progress = place;
        let ending = Ending::of(&opening, first_row, mark.lead.clone(), file.version.size);
        current.ending = ending.filter(|_| may_continue).map(|ending| (ending, tail));
        current.feed = Some(feed);
        Ok(true)
    }

    /// What `file`, which begins with `opening`, lacks of the last one of its name.
    fn lead(&self, file: &File, opening: &[u8], origin: &str) -> Result<Vec<u8>> {
        match self.checkpoint.get::<Ending>(&Ending::key(&file.name))? {
            // That one is this one.
            Some(ending) if Some(ending.size) == file.taken => Ok(ending.lead.0),
            Some(ending) => {
                (ending.lead_of(opening)).map_err(|cause| refused(format!("{origin}: {cause}")))
            }
            None => Ok(Vec::new()),
        }
    }
}
