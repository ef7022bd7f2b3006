//! A resource that a flow writes to, and the requests that its type takes.

mod naming;
mod service;
mod shape;
mod template;

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use futures_util::{TryStreamExt, stream};

use self::naming::Naming;
pub(super) use self::naming::unique_name;
use self::shape::Shaper;
use self::template::{Template, as_text};
use super::failure::Failure;
use super::format::Format;
use super::kind::Kind;
use super::parcel::{CONTENT_TYPE, Data, FILE_NAME};
use super::source::{is_same_folder, split_pattern};
use super::{Destination, Parcel, Source, wrong};
use crate::{
    Body, Broker, Item, Message, Record, Reply, Request, Result, Scope, TransactionLevel, Value,
};

pub(super) enum Role {
    Through,
    To,
    /// Of the flow with this name.
    Failed(String),
}

pub(super) struct Sink {
    pub(super) end: Destination,
    pub(super) kind: Kind,
    pub(super) is_transactional: bool,
    role: Role,
    args: Vec<Template>,
    meta: Vec<(String, Template)>,
    naming: Naming,
    format: Option<Format>,
}

impl Sink {
    pub(super) async fn new(broker: &Broker, end: &Destination, role: Role) -> Result<Self> {
        let (kind, type_name) = Kind::of(broker, &end.resource).await?;
        let level = broker.transaction_level(&end.resource).await?;
        let naming = match &role {
            Role::Failed(flow) => Naming::parse(&end.what).for_failures(flow),
            _ => Naming::parse(&end.what),
        };
        let by_name = naming.format().filter(|_| kind == Kind::Folder);
        let meta = (end.meta.iter()).map(|(name, text)| (name.clone(), Template::parse(text)));
        let sink = Self {
            end: end.clone(),
            kind,
            is_transactional: level != TransactionLevel::None,
            role,
            args: end.args.iter().map(|text| Template::parse(text)).collect(),
            meta: meta.collect(),
            naming,
            format: end.format.clone().or(by_name),
        };
        match sink.misfit() {
            Some(cause) => Err(wrong(format!(
                "`{}` is of the type `{type_name}`, and {cause}",
                sink.role()
            ))),
            None => Ok(sink),
        }
    }

    /// What is wrong with its settings, for its type and its role.
    fn misfit(&self) -> Option<&'static str> {
        let end = &self.end;
        let is_sql = matches!(self.kind, Kind::Sql(_));
        let is_through = matches!(self.role, Role::Through);
        let is_store = matches!(self.role, Role::Failed(_));
        let takes_key = (self.is_table() || self.kind == Kind::Other) && !is_through;
        let misfits = [
            (
                !end.key.is_empty() && !takes_key,
                "only a table takes a `key`",
            ),
            (end.merge && !is_through, "only `through` takes `merge`"),
            (
                is_sql && end.format.is_some(),
                "takes records in no `format`",
            ),
            (is_sql && !end.meta.is_empty(), "takes no `meta`"),
            (
                self.kind == Kind::Redis && !end.meta.is_empty(),
                "takes no `meta`",
            ),
            (
                self.kind == Kind::Folder && !end.args.is_empty(),
                "takes no `args`",
            ),
            (
                is_through && matches!(self.kind, Kind::Folder | Kind::Queue),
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
            Role::Failed(_) => "failed",
        }
    }

    /// Without arguments, WHAT is a table; with them, a statement.
    fn is_table(&self) -> bool {
        matches!(self.kind, Kind::Sql(_)) && self.args.is_empty()
    }

    /// Whether WHAT is an `XADD` that a record's fields can follow.
    fn takes_pairs(&self) -> bool {
        let mut words = self.end.what.split_whitespace();
        self.kind == Kind::Redis
            && words
                .next()
                .is_some_and(|one| one.eq_ignore_ascii_case("xadd"))
            && words.next_back() == Some("*")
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
            || self.fields().any(|name| name != FILE_NAME)
    }

    pub(super) fn takes_streams(&self) -> bool {
        matches!(self.kind, Kind::Folder | Kind::Http)
    }

    /// Whether `source` would read what is put here.
    pub(super) fn feeds(&self, source: &Source) -> bool {
        let what = &self.end.what;
        self.end.resource == source.resource
            && match self.kind {
                Kind::Folder => is_same_folder(&self.naming.folder, split_pattern(&source.what).0),
                Kind::Redis => what.split_whitespace().nth(1) == Some(source.what.trim()),
                Kind::Sql(_) | Kind::Queue => self.args.is_empty() && *what == source.what,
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
            && match self.kind {
                Kind::Sql(_) => self.is_table(),
                Kind::Queue | Kind::Folder => true,
                Kind::Http => self.end.meta.contains_key("records"),
                Kind::Redis | Kind::Tcp => false,
                Kind::Other => self.is_transactional,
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
        let is_file = self.kind == Kind::Folder;
        let are_records = |a: &Parcel, b: &Parcel| a.record().and(b.record()).is_some();
        let parts = parcels.chunk_by(|a, b| joins && (!is_file || are_records(a, b)));
        for part in Vec::from_iter(parts) {
            let request = self.request(part)?;
            drain(scope.put(&self.end.resource, request).await?).await?;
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
        let request = self.address(like)?.body(Body::from_stream(file));
        let put = async { drain(scope.put(&self.end.resource, request).await?).await };
        (put.await).map_err(|error| broken.get().cloned().unwrap_or(error))
    }

    /// Fails if nothing like these parcels could be put here, whatever they held.
    pub(super) async fn probe(&self, mut scope: Scope, refused: &[Parcel]) -> Result<()> {
        let size = |parcel: &Parcel| match &parcel.data {
            Data::Record(record) => record.to_json().map_or(0, |json| json.len() + 1),
            Data::Bytes(bytes) => bytes.len(),
        };
        let nothing = Vec::<Record>::new();
        let request = match self.kind {
            // It could not be taken back.
            Kind::Folder if !self.is_transactional => return Ok(()),
            // As large as they are, to find a full disk.
            Kind::Folder => {
                Request::new(self.naming.fresh("bin"))
                    .body(vec![0_u8; refused.iter().map(size).sum()])
            }
            Kind::Sql(_) if self.is_table() => self.address(&refused[0])?.body(nothing),
            Kind::Queue => match refused.iter().find_map(|one| self.address(one).ok()) {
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
        let entry = |failure: &Failure| match self.kind {
            Kind::Sql(_) => failure.row(flow).map(Parcel::new),
            _ => Ok(Parcel::new(failure.entry(flow))),
        };
        let entries = failures.iter().map(entry).collect::<Result<Vec<_>>>()?;
        let mut scope = broker.scope().label(format!("flow {flow}"));
        self.put(&mut scope, &entries).await?;
        scope.commit().await
    }

    /// A request without its body.
    fn address(&self, parcel: &Parcel) -> Result<Request> {
        let what = match (self.kind, &parcel.data) {
            (Kind::Folder, Data::Bytes(_)) => self.naming.of_bytes(parcel)?,
            (Kind::Folder, Data::Record(_)) => self.naming.fresh(self.file_format().extension()),
            _ => self.end.what.clone(),
        };
        let mut request = Request::new(what).key(&self.end.key);
        for arg in &self.args {
            request = request.arg(arg.value(parcel)?);
        }
        for (name, value) in &self.meta {
            request = request.meta(name, value.text(parcel)?);
        }
        Ok(request)
    }

    fn file_format(&self) -> Format {
        self.format.clone().unwrap_or_else(Format::json_lines)
    }

    /// One request for parcels that can share it, of which there is at least one.
    fn request(&self, parcels: &[Parcel]) -> Result<Request> {
        let first = &parcels[0];
        let request = self.address(first)?;
        let mut shaper = Shaper::new(&self.end);
        let mut records = || -> Result<Vec<Record>> {
            parcels
                .iter()
                .map(|one| shaper.shape(one.need_record()?))
                .collect()
        };
        let has_no_fields = self.end.fields.as_ref().is_some_and(Vec::is_empty);
        Ok(match (self.kind, &first.data) {
            (Kind::Sql(_), _) if self.is_table() && !self.end.is_shaped() => {
                request.body(copies(parcels)?)
            }
            (Kind::Sql(_), _) if self.is_table() => request.body(records()?),
            (Kind::Sql(_), _) => request,
            _ if has_no_fields => request,
            (Kind::Redis, Data::Record(_)) if self.takes_pairs() => {
                let record = shaper.shape(first.need_record()?)?;
                record
                    .iter()
                    .fold(request, |request, (name, value)| match value {
                        Value::Bytes(_) => request.arg(name).arg(value.clone()),
                        _ => request.arg(name).arg(as_text(value)),
                    })
            }
            (Kind::Folder, Data::Record(_)) => {
                request.body(self.file_format().encode(records()?.iter())?)
            }
            (Kind::Folder | Kind::Redis, _) => request.body(self.message(first, &mut shaper)?.body),
            _ => {
                let item = |parcel: &Parcel| match (&parcel.data, &self.format) {
                    (Data::Record(record), None) if self.kind != Kind::Queue => {
                        shaper.shape(record).map(Item::Record)
                    }
                    _ => self.message(parcel, &mut shaper).map(Item::Message),
                };
                request.body(parcels.iter().map(item).collect::<Result<Vec<_>>>()?)
            }
        })
    }

    fn message(&self, parcel: &Parcel, shaper: &mut Shaper<'_>) -> Result<Message> {
        let mut message = Message::default();
        message.meta = parcel.metadata().clone();
        match &parcel.data {
            Data::Bytes(bytes) if !self.end.is_shaped() => message.body.clone_from(bytes),
            _ => {
                let format = self.format.clone().unwrap_or_else(Format::json);
                message.body = format.encode_one(&shaper.shape(parcel.need_record()?)?)?;
                (message.meta).insert(CONTENT_TYPE.to_owned(), format.content_type().to_owned());
                message.meta.remove("content_encoding");
                // Many records come from one file, and a folder would write each over the last.
                message.meta.remove(FILE_NAME);
            }
        }
        Ok(message)
    }
}

/// Each copy is made as the adapter takes it, and so reuses the memory of the last.
fn copies(parcels: &[Parcel]) -> Result<Body> {
    let shared = parcels.iter().map(|one| one.need_record().cloned());
    let shared = shared.collect::<Result<Vec<_>>>()?.into_iter();
    let copies = shared.map(|record| Result::<_>::Ok(Arc::unwrap_or_clone(record)));
    Ok(Body::from_stream(stream::iter(copies)))
}

/// Reads a reply that nobody needs, which dropping would take for a cancellation.
async fn drain(mut reply: Reply) -> Result<()> {
    while reply.next().await.transpose()?.is_some() {}
    Ok(())
}
