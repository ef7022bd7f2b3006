//! A resource that a flow writes to.

#[cfg(feature = "_fuzz")]
pub(super) mod fuzz;
mod marks;
mod naming;
mod request;
mod service;
mod shape;
mod template;

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use futures_util::TryStreamExt;

use self::marks::Marks;
use self::naming::Naming;
pub(super) use self::naming::unique_name;
use self::shape::Shaper;
pub(super) use self::template::as_text;
use self::template::{ID, Template};
use super::failure::Failure;
use super::format::Format;
use super::id::Id;
use super::parcel::{Data, FILE_NAME, Stage};
use super::source::{is_same_folder, split_pattern};
use super::{Destination, Parcel, Source, scope_of, wrong};
use crate::adapter::{Description, Model};
use crate::{Body, Broker, Record, Reply, Request, Result, Scope, TransactionLevel};

pub(super) enum Role {
    Through,
    To,
    Failed,
}

pub(super) struct Sink {
    pub(super) end: Destination,
    pub(super) model: Model,
    pub(super) is_transactional: bool,
    role: Role,
    args: Vec<Template>,
    meta: Vec<(String, Template)>,
    marks: Marks,
    naming: Naming,
    format: Option<Format>,
}

impl Sink {
    pub(super) async fn new(
        broker: &Broker,
        flow: &str,
        end: &Destination,
        role: Role,
    ) -> Result<Self> {
        let Description {
            model,
            name,
            delivery_metadata,
            ..
        } = broker.describe(&end.resource).await?;
        let level = broker.transaction_level(&end.resource).await?;
        let naming = match &role {
            Role::Failed => Naming::parse(&end.what).for_failures(flow),
            _ => Naming::parse(&end.what),
        };
        let by_name = naming.format().filter(|_| matches!(model, Model::Files(_)));
        let marks = Marks::new(flow, &role, delivery_metadata, &end.meta);
        let meta = (end.meta.iter())
            .filter(|(name, text)| !marks::is_opt_out(delivery_metadata, name, text));
        let meta = meta.map(|(name, text)| (name.clone(), Template::parse(text)));
        let sink = Self {
            end: end.clone(),
            model,
            is_transactional: level != TransactionLevel::None,
            role,
            args: end.args.iter().map(|text| Template::parse(text)).collect(),
            meta: meta.collect(),
            marks,
            naming,
            format: end.format.clone().or(by_name),
        };
        match sink.misfit() {
            Some(cause) => Err(wrong(format!(
                "`{}` is of the type `{name}`, and {cause}",
                sink.role()
            ))),
            None => Ok(sink),
        }
    }

    /// What is wrong with its settings, for its type and its role.
    fn misfit(&self) -> Option<&'static str> {
        let end = &self.end;
        let is_sql = matches!(self.model, Model::Tables(_));
        let is_through = matches!(self.role, Role::Through);
        let is_store = matches!(self.role, Role::Failed);
        let takes_key = (self.is_table() || matches!(self.model, Model::Other)) && !is_through;
        let misfits = [
            (
                !end.key.is_empty() && !takes_key,
                "only a table takes a `key`",
            ),
            (end.merge && !is_through, "only `through` takes `merge`"),
            (
                (end.format.as_ref()).is_some_and(|format| !format.is_writable()),
                "cannot be written as a workbook; write CSV",
            ),
            (
                is_sql && end.format.is_some(),
                "takes records in no `format`",
            ),
            (
                matches!(self.model, Model::Tables(_) | Model::Keys(_))
                    && !self.is_table()
                    && !end.meta.is_empty(),
                "takes no `meta`",
            ),
            (self.is_folder() && !end.args.is_empty(), "takes no `args`"),
            (
                is_through && matches!(self.model, Model::Files(_) | Model::Messages(_)),
                "gives no answer to go on with",
            ),
            (
                is_store && (end.is_shaped() || end.format.is_some()),
                "keeps whole entries in a format of its own",
            ),
        ];
        misfits
            .into_iter()
            .find_map(|(holds, cause)| holds.then_some(cause))
    }

    pub(super) fn role(&self) -> &'static str {
        match self.role {
            Role::Through => "through",
            Role::To => "to",
            Role::Failed => "failed",
        }
    }

    /// Without arguments, WHAT is a table; with them, a statement.
    pub(super) fn is_table(&self) -> bool {
        matches!(self.model, Model::Tables(_)) && self.args.is_empty()
    }

    /// The schema that its table's name begins with, as it is written.
    pub(super) fn schema(&self) -> Option<&str> {
        let (schema, _) = self.end.what.split_once('.').filter(|_| self.is_table())?;
        let is_word = schema
            .chars()
            .all(|one| one.is_alphanumeric() || one == '_');
        let is_quoted = |quote| {
            let inner = schema
                .strip_prefix(quote)
                .and_then(|rest| rest.strip_suffix(quote));
            inner.is_some_and(|inner| !inner.contains(['"', '`', '\\']))
        };
        (is_word || is_quoted('"') || is_quoted('`')).then_some(schema)
    }

    /// Whether a record may replace what an earlier one has written.
    pub(super) fn overwrites(&self) -> bool {
        let is_among =
            |word: &str, all: &[&str]| all.iter().any(|one| one.eq_ignore_ascii_case(word));
        let mut words = self
            .end
            .what
            .split(|one: char| !one.is_alphanumeric() && one != '_');
        match self.model {
            Model::Tables(_) if self.is_table() => !self.end.key.is_empty(),
            Model::Tables(_) => {
                !words
                    .next()
                    .is_some_and(|first| is_among(first, &["insert"]))
                    || words.any(|word| is_among(word, &["update", "replace"]))
            }
            Model::Keys(commands) => commands.overwrites(&self.end.what),
            Model::Service(_) => (self.end.meta.get("method"))
                .is_some_and(|method| is_among(method, &["put", "patch", "delete"])),
            _ => false,
        }
    }

    /// Where a parcel goes, as far as can be told without a table's key. Parcels for different
    /// places cannot overwrite each other.
    pub(super) fn place(&self, parcel: &Parcel) -> Option<Id> {
        let request = self.address(parcel).ok()?;
        let naming = match self.model {
            Model::Keys(commands) => usize::from(commands.key(&self.end.what).is_none()),
            Model::Service(_) => usize::MAX,
            _ => 0,
        };
        let place = Id::of(&self.end.resource).and(&self.end.what);
        Some((request.arguments().iter().take(naming)).fold(place, Id::and_value))
    }

    pub(super) fn is_folder(&self) -> bool {
        matches!(self.model, Model::Files(_))
    }

    /// Whether WHAT is a command that a record's fields can follow.
    fn takes_pairs(&self) -> bool {
        matches!(self.model, Model::Keys(commands) if commands.takes_fields(&self.end.what))
            && self.args.is_empty()
    }

    fn fields(&self) -> impl Iterator<Item = &str> {
        let templates = self.args.iter().chain(self.meta.iter().map(|one| &one.1));
        templates.flat_map(Template::fields)
    }

    pub(super) fn needs_records(&self) -> bool {
        self.is_table()
            || self.takes_pairs()
            || self.end.is_shaped()
            || self.format.is_some()
            || self.end.merge
            || self.end.meta.contains_key("records")
            || self.fields().any(|name| ![FILE_NAME, ID].contains(&name))
    }

    pub(super) fn takes_streams(&self) -> bool {
        match self.model {
            Model::Service(service) => service.streams,
            _ => self.is_folder(),
        }
    }

    /// Whether `source` would read what is put here.
    pub(super) fn feeds(&self, source: &Source) -> bool {
        let what = &self.end.what;
        self.end.resource == source.resource
            && match self.model {
                Model::Files(_) => {
                    is_same_folder(&self.naming.folder, split_pattern(&source.what).0)
                }
                Model::Keys(commands) => commands.key(what) == Some(source.what.trim()),
                Model::Tables(_) | Model::Messages(_) => {
                    self.args.is_empty() && *what == source.what
                }
                _ => false,
            }
    }

    /// Matches the files of a failure store.
    pub(super) fn pattern(&self) -> String {
        self.naming.pattern()
    }

    pub(super) fn shape(&self, record: &Record) -> Result<Record> {
        Shaper::new(&self.end).shape(record)
    }

    /// Whether several parcels can share a request.
    pub(super) fn joins(&self) -> bool {
        self.fields().next().is_none()
            && match self.model {
                Model::Tables(_) => self.is_table(),
                Model::Messages(_) | Model::Files(_) => true,
                Model::Service(_) => self.end.meta.contains_key("records"),
                Model::Keys(_) => false,
                _ => self.is_transactional,
            }
    }

    /// The parts of a batch that succeed or fail as one.
    pub(super) fn groups(&self, count: usize) -> impl Iterator<Item = Range<usize>> + use<> {
        let size = if self.is_transactional || self.joins() {
            count.max(1)
        } else {
            1
        };
        (0..count).step_by(size).map(move |at| at..at + size)
    }

    pub(super) async fn put(&self, scope: &mut Scope, parcels: &[Parcel]) -> Result<()> {
        let joins = self.joins();
        // A file holds the records of a batch, or the bytes of one parcel.
        let is_file = self.is_folder();
        let are_records = |a: &Parcel, b: &Parcel| a.record().and(b.record()).is_some();
        let parts = parcels.chunk_by(|a, b| joins && (!is_file || are_records(a, b)));
        for part in Vec::from_iter(parts) {
            let request = self.request(part)?;
            scope.put(&self.end.resource, request).await?;
        }
        Ok(())
    }

    pub(super) async fn put_stream(
        &self,
        scope: &mut Scope,
        like: &Parcel,
        file: Reply,
    ) -> Result<()> {
        // A put calls any failure of its body the request's fault, even the source's outage.
        let broken = Arc::new(OnceLock::new());
        let witness = broken.clone();
        let file = file.inspect_err(move |error| drop(witness.set(error.clone())));
        let request = self
            .marked(std::slice::from_ref(like))?
            .body(Body::from_stream(file));
        let put = scope.put(&self.end.resource, request).await;
        put.map(drop)
            .map_err(|error| broken.get().cloned().unwrap_or(error))
    }

    /// Fails if nothing like these parcels could be put here, whatever they held.
    pub(super) async fn probe(&self, mut scope: Scope, refused: &[Parcel]) -> Result<()> {
        let size = |parcel: &Parcel| match &parcel.data {
            Data::Record(record) => record.to_json().map_or(0, |json| json.len() + 1),
            Data::Bytes(bytes) => bytes.len(),
        };
        let nothing = Vec::<Record>::new();
        let request = match self.model {
            // It could not be taken back.
            Model::Files(_) if !self.is_transactional => return Ok(()),
            // As large as they are, to find a full disk.
            Model::Files(_) => Request::new(self.naming.fresh("bin", Id::random()))
                .body(vec![0_u8; refused.iter().map(size).sum()]),
            // A whole row, to find a missing column.
            Model::Tables(_) if self.is_transactional && matches!(self.role, Role::Failed) => {
                let failure = Failure::new(refused[0].clone(), Stage::To, "");
                self.request(&[Parcel::new(failure.row("")?)])?
            }
            Model::Tables(_) if self.is_table() => self.address(&refused[0])?.body(nothing),
            Model::Messages(_) => match refused.iter().find_map(|one| self.address(one).ok()) {
                Some(request) => request.body(nothing),
                None => return Ok(()),
            },
            _ => return Ok(()),
        };
        scope.put(&self.end.resource, request).await?;
        let _ = scope.rollback().await;
        Ok(())
    }

    /// Stores failures, all or none where the resource has transactions.
    pub(super) async fn keep(
        &self,
        broker: &Broker,
        flow: &str,
        failures: &[Failure],
    ) -> Result<()> {
        let entry = |failure: &Failure| match self.model {
            Model::Tables(_) => failure.row(flow).map(Parcel::new),
            _ => Ok(Parcel::new(failure.entry(flow))),
        };
        let entry = |failure| entry(failure).map(|one| one.with_id(Id::random()));
        let entries = failures.iter().map(entry).collect::<Result<Vec<_>>>()?;
        let mut scope = scope_of(broker, flow);
        self.put(&mut scope, &entries).await?;
        scope.commit().await
    }
}
