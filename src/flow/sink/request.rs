//! Parcels as the request that a resource's type takes.

use std::slice::from_ref;
use std::sync::Arc;

use futures_util::stream;

use super::Sink;
use super::shape::Shaper;
use super::template::as_text;
use crate::adapter::Model;
use crate::flow::Parcel;
use crate::flow::format::Format;
use crate::flow::parcel::{CONTENT_TYPE, Data, FILE_NAME};
use crate::{Body, Item, Message, Notation, Record, Request, Result, Value};

impl Sink {
    /// A request without its body.
    pub(super) fn address(&self, parcel: &Parcel) -> Result<Request> {
        self.address_all(from_ref(parcel))
    }

    /// A put without its body, with the metadata that its type declares.
    pub(super) fn marked(&self, parcels: &[Parcel]) -> Result<Request> {
        let (request, marks) = (self.address_all(parcels)?, self.marks.metadata(parcels));
        Ok((marks.into_iter()).fold(request, |request, (name, value)| request.meta(name, value)))
    }

    fn address_all(&self, parcels: &[Parcel]) -> Result<Request> {
        let (parcel, id) = (&parcels[0], self.marks.id(&parcels[..1]));
        let what = match (self.model, &parcel.data) {
            (Model::Files(_), Data::Bytes(_)) => self.naming.of_bytes(parcel, id)?,
            (Model::Files(_), Data::Record(_)) => self
                .naming
                .fresh(self.file_format().extension(), self.marks.id(parcels)),
            _ => self.end.what.clone(),
        };
        let mut request = Request::new(what).key(&self.end.key);
        if self.is_folder() && self.naming.keeps_name(parcel) {
            request = request.meta("keep_both", "true");
        }
        for arg in &self.args {
            request = match arg.is_verbatim(parcel) {
                true => request.arg_in(Notation::Verbatim, arg.value(parcel, id)?),
                false => request.arg(arg.value(parcel, id)?),
            };
        }
        for (name, value) in &self.meta {
            request = request.meta(name, value.text(parcel, id)?);
        }
        Ok(request)
    }

    fn file_format(&self) -> Format {
        self.format.clone().unwrap_or_else(Format::json_lines)
    }

    /// One request for parcels that can share it, of which there is at least one.
    pub(super) fn request(&self, parcels: &[Parcel]) -> Result<Request> {
        let first = &parcels[0];
        let has_no_fields = self.end.fields.as_ref().is_some_and(Vec::is_empty);
        let request = match self.model {
            // Each message has its own marks.
            Model::Messages(_) if !has_no_fields => self.address(first)?,
            _ => self.marked(parcels)?,
        };
        let mut shaper = Shaper::new(&self.end);
        let mut records = || -> Result<Vec<Record>> {
            parcels
                .iter()
                .map(|one| shaper.shape(one.need_record()?))
                .collect()
        };
        Ok(match (self.model, &first.data) {
            (Model::Tables(_), _) if self.is_table() && !self.end.is_shaped() => {
                request.body(copies(parcels)?)
            }
            (Model::Tables(_), _) if self.is_table() => request.body(records()?),
            (Model::Tables(_), _) => request,
            _ if has_no_fields => request,
            (Model::Keys(_), Data::Record(_)) if self.takes_pairs() => {
                let record = shaper.shape(first.need_record()?)?;
                // An entry has no null, and must have a field.
                let is_blank = record.values().iter().all(Value::is_null);
                (record
                    .iter()
                    .filter(|(_, value)| is_blank || !value.is_null()))
                .fold(request, |request, (name, value)| match value {
                    Value::Bytes(_) => request.arg(name).arg(value.clone()),
                    _ => request.arg(name).arg(as_text(value)),
                })
            }
            (Model::Files(_), Data::Record(_)) => {
                request.body(self.file_format().encode(records()?.iter())?)
            }
            (Model::Files(_) | Model::Keys(_), _) => {
                request.body(self.message(first, &mut shaper)?.body)
            }
            _ => {
                let item = |parcel: &Parcel| match (&parcel.data, &self.format) {
                    (Data::Record(record), None) if !self.model.get_consumes() => {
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
        if matches!(self.model, Model::Messages(_)) {
            for (name, value) in self.marks.metadata(from_ref(parcel)) {
                message.meta.entry(name.to_owned()).or_insert(value);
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
