//! A batch while it fills: what a source gives, turned into parcels.

use std::collections::HashMap;
use std::sync::Arc;

use tokio::time::Instant;

use super::failure::{Entry, Failure};
use super::format::{Fault, Format, Row};
use super::id::Id;
use super::parcel::{CONTENT_TYPE, Data, Label, Meta, Stage};
use super::plan::Plan;
use super::replay::Stamp;
use super::{Flow, Parcel, about, refused};
use crate::{Record, RecordSize, Reply, Result};

/// The most of one file or reply that is held in memory, for a step or a service.
pub(super) const LARGEST_PARCEL: usize = RecordSize::LIMIT;

/// How many to ask for while nothing is known of their size.
const FIRST_HELPING: usize = 16;

pub(super) struct Batch<'a> {
    pub(super) parcels: Vec<Parcel>,
    /// What could not be read.
    pub(super) failures: Vec<Failure>,
    /// A file that is too large to hold, alone in its batch.
    pub(super) large: Option<(Reply, Parcel)>,
    pub(super) flow: &'a Flow,
    pub(super) plan: &'a Plan,
    /// How many rows have had each id, since a table's rows can be equal.
    twins: HashMap<Id, usize>,
    most: usize,
    bytes: usize,
    opened: Option<Instant>,
}

impl<'a> Batch<'a> {
    pub(super) fn new(flow: &'a Flow, plan: &'a Plan, most: usize) -> Self {
        // Its parcels count on from here.
        Stamp::now();
        Self {
            parcels: Vec::new(),
            failures: Vec::new(),
            large: None,
            flow,
            plan,
            twins: HashMap::new(),
            most,
            bytes: 0,
            opened: None,
        }
    }

    pub(super) fn len(&self) -> usize {
        self.parcels.len() + self.failures.len() + usize::from(self.large.is_some())
    }

    pub(super) fn is_full(&self) -> bool {
        self.len() >= self.most || self.bytes >= self.flow.batch_bytes
    }

    /// About how much memory it takes.
    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    /// The most bytes that a source may hold of one reply, whatever the size of its items.
    pub(super) fn ceiling(&self) -> usize {
        self.flow.batch_bytes + LARGEST_PARCEL
    }

    pub(super) fn clear(&mut self) {
        *self = Self::new(self.flow, self.plan, self.most);
    }

    /// When it closes, once it holds something.
    pub(super) fn deadline(&self) -> Option<Instant> {
        Some(self.opened? + self.flow.batch_time)
    }

    /// How many items to ask the source for. Their size is known only when they have come, so it
    /// goes by those so far.
    pub(super) fn room(&self) -> usize {
        let by_size = match self.bytes.checked_div(self.len()) {
            Some(mean) => self.flow.batch_bytes.saturating_sub(self.bytes) / mean.max(1),
            None => FIRST_HELPING,
        };
        by_size.min(self.most.saturating_sub(self.len())).max(1)
    }

    fn weigh(&mut self, bytes: usize) {
        self.bytes += bytes;
        self.opened.get_or_insert_with(Instant::now);
    }

    pub(super) fn add_bytes(&mut self, bytes: Vec<u8>, label: &Arc<Label>, id: Id) -> Result<()> {
        self.weigh(bytes.len());
        self.take(Parcel::of(Data::Bytes(bytes), label, 0).with_id(id), 0)
    }

    pub(super) fn add_record(&mut self, record: Record, label: &Arc<Label>, id: Id) -> Result<()> {
        self.weigh(record.size());
        let twins = self.twins.entry(id).or_default();
        let id = id.part(std::mem::replace(twins, *twins + 1));
        self.take(
            Parcel::of(Data::Record(record.into()), label, 0).with_id(id),
            0,
        )
    }

    /// A message is read whole, or fails whole.
    pub(super) fn add_message(
        &mut self,
        body: Vec<u8>,
        origin: String,
        meta: Meta,
        id: Id,
    ) -> Result<()> {
        let format = self.plan.format_of_message(meta.get(CONTENT_TYPE));
        let label = Label::new(origin, meta);
        let Some(format) = format else {
            return self.add_bytes(body, &label, id);
        };
        match records(format.decode(&body)) {
            Ok(records) => {
                self.weigh(records.iter().map(|row| row.record.size()).sum());
                (records.into_iter().enumerate()).try_for_each(|(nth, one)| {
                    self.take(row_of(one, &label, 0).with_id(id.part(nth)), nth)
                })
            }
            Err(cause) => {
                self.weigh(body.len());
                let parcel = Parcel::of(Data::Bytes(body), &label, 0).with_id(id);
                let id = self.named_id(&parcel, 0).unwrap_or(id);
                self.unreadable(parcel.with_id(id), &format, cause)
            }
        }
    }

    /// # Errors
    ///
    /// The rest of the file cannot be read.
    pub(super) fn add_row(
        &mut self,
        row: Result<Row, Fault>,
        label: &Arc<Label>,
        format: &Format,
        id: Id,
    ) -> Result<()> {
        match row {
            Ok(row) => {
                self.weigh(row.record.size());
                let line = row.line;
                self.take(row_of(row, label, line).with_id(id), 0)
            }
            Err(fault @ Fault { text: None, .. }) => Err(refused(fault.in_input(&label.origin))),
            Err(Fault {
                line,
                cause,
                text: Some(text),
                ..
            }) => {
                self.weigh(text.len());
                let parcel = Parcel::of(Data::Bytes(text.into()), label, line).with_id(id);
                self.unreadable(parcel, format, cause)
            }
        }
    }

    fn unreadable(&mut self, parcel: Parcel, format: &Format, cause: String) -> Result<()> {
        if self.flow.is_replay {
            return Err(about(parcel.origin(), refused(cause)));
        }
        self.fail(parcel, format, cause);
        Ok(())
    }

    fn fail(&mut self, parcel: Parcel, format: &Format, cause: String) {
        self.failures.push(Failure {
            format: Some(format.extension()),
            ..Failure::new(parcel, Stage::Read, cause)
        });
    }

    /// The id that the source's `id` names, for the `nth` record of a message.
    fn named_id(&self, parcel: &Parcel, nth: usize) -> Option<Id> {
        let name = self.plan.from.id.as_ref()?;
        if let Some(id) = parcel.metadata().get(name) {
            return (!id.is_empty()).then(|| Id::of(id).part(nth));
        }
        let field = parcel.record()?.get(name)?;
        (!field.is_null() && field.as_str() != Some("")).then(|| Id::default().and_value(field))
    }

    fn take(&mut self, parcel: Parcel, nth: usize) -> Result<()> {
        if let Some(entry) = parcel
            .record()
            .filter(|_| self.flow.is_replay && !self.flow.lists_failures)
        {
            return (self.revive(entry, parcel.id)).map_err(|error| about(parcel.origin(), error));
        }
        match (&self.plan.from.id, self.named_id(&parcel, nth)) {
            (None, _) => self.parcels.push(parcel),
            (_, Some(id)) => self.parcels.push(parcel.with_id(id)),
            (Some(name), None) => {
                let cause = format!("it has no `{name}`, which the source's `id` names");
                self.failures.push(Failure::new(parcel, Stage::Step, cause));
            }
        }
        Ok(())
    }

    /// Takes the parcel out of an entry of the failure store.
    fn revive(&mut self, entry: &Record, id: Id) -> Result<()> {
        let Entry {
            flow,
            parcel,
            format,
        } = Entry::read(entry, id)?;
        if flow != self.flow.name {
            return Err(refused(format!(
                "this entry is of the flow `{}`; give each flow a `failed` of its own",
                flow.escape_debug()
            )));
        }
        let format = self.flow.from.reading.format().cloned().or(format);
        let format = format.map(|format| self.plan.types.bind(format));
        let format = format.as_ref();
        let (Stage::Read, Some(bytes), Some(format)) = (parcel.stage, parcel.bytes(), format)
        else {
            let again = (format.zip(parcel.record()))
                .and_then(|(format, row)| format.read_again(row, parcel.unset));
            self.parcels.push(match again {
                Some(row) => Parcel {
                    stage: parcel.stage,
                    ..row_of(row, &parcel.label, 0).in_place_of(&parcel)
                },
                None => parcel,
            });
            return Ok(());
        };
        let decoded = match str::from_utf8(bytes) {
            Ok(text) => records(format.decode_kept(text)),
            Err(_) => records(format.decode(bytes)),
        };
        match decoded {
            Ok(records) => {
                self.weigh(records.iter().map(|row| row.record.size()).sum());
                let part = |(nth, one)| row_of(one, &parcel.label, 0).part_of(&parcel, nth);
                self.parcels
                    .extend(records.into_iter().enumerate().map(part));
            }
            Err(cause) => self.fail(parcel, format, cause),
        }
        Ok(())
    }
}

fn row_of(row: Row, label: &Arc<Label>, line: u64) -> Parcel {
    let mut parcel = Parcel::of(Data::Record(row.record.into()), label, line);
    parcel.unset = row.unset;
    parcel
}

/// All of a message's records, which must be at least one.
fn records(rows: impl Iterator<Item = Result<Row, Fault>>) -> Result<Vec<Row>, String> {
    let (mut records, mut size) = (Vec::new(), 0);
    for row in rows {
        let row = row.map_err(|Fault { line, cause, .. }| match line {
            0 | 1 => cause,
            _ => format!("line {line}: {cause}"),
        })?;
        size += size_of::<Parcel>() + row.record.size();
        if size > LARGEST_PARCEL {
            let mib = LARGEST_PARCEL >> 20;
            return Err(format!(
                "the message is larger than {mib} MiB once it is decoded"
            ));
        }
        records.push(row);
    }
    match records.is_empty() {
        true => Err("the message holds no record".to_owned()),
        false => Ok(records),
    }
}
