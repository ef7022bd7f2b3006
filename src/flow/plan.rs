//! A flow's settings, joined with the types of its resources.

use super::destination_types::DestinationTypes;
use super::ends::Reading;
use super::format::Format;
use super::sink::{Role, Sink};
use super::{After, Flow, Source, refused, wrong};
use crate::adapter::Model;
use crate::{Broker, Result};

/// Enough for the commits of a bulk load to cost little.
const BATCH: usize = 5000;

/// Where each record takes a round trip: a stop waits for the batch, and a crash repeats it.
const BATCH_OF_CALLS: usize = 100;

pub(super) struct Plan {
    pub(super) batch: usize,
    /// The flow's own, or in a replay its failure store.
    pub(super) from: Source,
    pub(super) through: Option<Sink>,
    pub(super) to: Sink,
    pub(super) failed: Option<Sink>,
    pub(super) types: DestinationTypes,
    needs_records: bool,
}

impl Plan {
    pub(super) async fn new(flow: &Flow, broker: &Broker) -> Result<Self> {
        flow.checked()?;
        let to = Sink::new(broker, &flow.name, &flow.to, Role::To).await?;
        let (mut through, mut failed) = (None, None);
        if let Some(service) = &flow.through {
            through = Some(Sink::new(broker, &flow.name, service, Role::Through).await?);
        }
        if let Some(store) = &flow.failed {
            failed = Some(Sink::new(broker, &flow.name, store, Role::Failed).await?);
        }
        for sink in [Some(&to), failed.as_ref()].into_iter().flatten() {
            if sink.feeds(&flow.from) {
                return Err(wrong(format!(
                    "`{}` is where `from` reads, so the flow would read what it has written",
                    sink.role()
                )));
            }
        }
        let mut from = flow.from.clone();
        if flow.is_replay {
            let store = (failed.take()).ok_or_else(|| wrong("there is no `failed` to replay"))?;
            from = stored_failures(flow, &store)?;
            // Only a folder is listed once. Any other store would give a new entry again at once.
            failed = Some(store).filter(Sink::is_folder);
        }
        let is_bulk = through.is_none() && to.joins();
        Ok(Self {
            batch: (flow.batch).unwrap_or(if is_bulk { BATCH } else { BATCH_OF_CALLS }),
            needs_records: to.needs_records() || through.as_ref().is_some_and(Sink::needs_records),
            from,
            through,
            to,
            failed,
            types: DestinationTypes::default(),
        })
    }

    pub(super) fn writes_to_source(&self) -> bool {
        let mut sinks = self.through.iter().chain([&self.to]).chain(&self.failed);
        sinks.any(|sink| sink.end.resource == self.from.resource)
    }

    fn format(&self, as_needed: impl FnOnce() -> Result<Format>) -> Result<Option<Format>> {
        let format = match &self.from.reading {
            Reading::Records(format) => format.clone(),
            Reading::AsNeeded if self.needs_records => as_needed()?,
            Reading::AsNeeded | Reading::Bytes => return Ok(None),
        };
        Ok(Some(self.types.bind(format)))
    }

    /// `None` if it moves as bytes.
    pub(super) fn format_of_file(&self, name: &str) -> Result<Option<Format>> {
        let cause = "its extension does not say how to read it as records; set `format`";
        self.format(|| Format::of_file(name).ok_or_else(|| refused(format!("{name}: {cause}"))))
    }

    pub(super) fn format_of_message(&self, media_type: Option<&String>) -> Option<Format> {
        self.format(|| Ok(by_media_type(media_type))).ok()?
    }

    /// Whether a file's bytes may stream to the destination unseen.
    pub(super) fn streams(&self) -> bool {
        self.through.is_none() && self.to.takes_streams()
    }
}

/// JSON, unless the type names another format.
pub(super) fn by_media_type(media_type: Option<&String>) -> Format {
    let media_type = media_type.map_or_else(String::new, |text| text.to_lowercase());
    match () {
        () if media_type.starts_with("text/csv") => Format::csv(),
        () if media_type.contains("ndjson") || media_type.contains("jsonl") => Format::json_lines(),
        () => Format::json(),
    }
}

fn stored_failures(flow: &Flow, store: &Sink) -> Result<Source> {
    let end = &store.end;
    let source = |what: &str| Source::new(&end.resource, what).format(Format::json_lines());
    match store.model {
        Model::Files(_) => Ok(source(&store.pattern())
            .after(After::Delete)
            .settle(std::time::Duration::ZERO)),
        Model::Messages(_) if end.args.is_empty() => Ok(source(&end.what)),
        Model::Tables(_) => Ok(Source::new(&end.resource, &end.what).after(After::Delete)),
        Model::Keys(commands)
            if commands.appends(&end.what)
                && let Some(key) = commands.key(&end.what) =>
        {
            Ok(source(key).consumer(&flow.name))
        }
        _ => Err(wrong(
            "only a folder, a table, a queue or `RPUSH KEY` can be replayed, and `failed` is none",
        )),
    }
}
