//! `through`: one request for each parcel, whose reply goes on in its place.

use std::sync::Arc;

use super::Sink;
use crate::adapter::Model;
use crate::flow::batch::LARGEST_PARCEL;
use crate::flow::pages::Joined;
use crate::flow::parcel::{CONTENT_TYPE, Data};
use crate::flow::plan::by_media_type;
use crate::flow::{Output, Parcel, refused};
use crate::{Broker, Item, Record, Result};

/// The records of one reply.
#[derive(Default)]
struct Answers {
    records: Vec<Record>,
    size: usize,
}

impl Answers {
    fn add(&mut self, record: Record, merged_into: Option<&Record>) {
        let record = match merged_into {
            Some(asked) => merged(asked, record),
            None => record,
        };
        self.size += size_of::<Parcel>() + record.size();
        self.records.push(record);
    }
}

impl Sink {
    pub(in crate::flow) async fn ask(&self, broker: &Broker, parcel: &Parcel) -> Result<Output> {
        let resource = &self.end.resource;
        let method = self.end.meta.get("method");
        let is_get = match self.model {
            Model::Tables(_) | Model::Keys(_) => true,
            Model::Service(service) if service.gets_with_arguments => !self.args.is_empty(),
            _ => method.is_some_and(|method| method.eq_ignore_ascii_case("get")),
        };
        let request = match is_get {
            true => self.address(parcel)?,
            false => self.request(std::slice::from_ref(parcel))?,
        };
        let meta = request.metadata().clone();
        let reply = match is_get {
            true => broker.get(resource, request).await?,
            false => broker.put(resource, request).await?,
        };
        let media_type = reply.metadata().get("content-type").cloned();
        let mut reply = Joined::new(broker, resource, meta, reply);
        let (mut answers, mut bytes) = (Answers::default(), Vec::new());
        let asked = parcel.record().filter(|_| self.end.merge);
        let too_large = || {
            let mib = LARGEST_PARCEL >> 20;
            refused(format!(
                "{resource}: the reply is too large to hold, at over {mib} MiB"
            ))
        };
        while let Some(item) = reply.next().await? {
            match item {
                Item::Record(record) => answers.add(record, asked),
                // Each line of a reply comes as a message, without its line break.
                Item::Message(line) if !bytes.is_empty() => {
                    bytes.extend([&b"\n"[..], &line.body].concat())
                }
                other => bytes.extend(other.into_bytes()?),
            }
            if bytes.len() + answers.size > LARGEST_PARCEL {
                return Err(too_large());
            }
        }
        let media_type = media_type.as_ref();
        if !bytes.is_empty() && parcel.record().is_none() {
            let mut answer = parcel.clone().with_bytes(bytes);
            if let Some(media_type) = media_type {
                answer = answer.with_meta(CONTENT_TYPE, media_type);
            }
            return Ok(answer.into());
        }
        if bytes.is_empty() && answers.records.is_empty() {
            return match self.end.merge {
                true => Ok(parcel.clone().into()),
                // To drop the record unasked would lose it.
                false => Err(refused(format!("{resource}: the reply is empty"))),
            };
        }
        let rows = (!bytes.is_empty()).then(|| by_media_type(media_type).decode(&bytes));
        for row in rows.into_iter().flatten() {
            let unreadable =
                |cause| refused(format!("{resource}: the reply is no record: {cause}"));
            answers.add(row.map_err(|fault| unreadable(fault.cause))?.record, asked);
            if answers.size > LARGEST_PARCEL {
                return Err(too_large());
            }
        }
        let answer = |record: Record| Parcel {
            data: Data::Record(Arc::new(record)),
            label: parcel.label.clone(),
            unset: Default::default(),
            seen: None,
            ..*parcel
        };
        Ok(answers.records.into_iter().map(answer).collect())
    }
}

fn merged(asked: &Record, answer: Record) -> Record {
    let own = asked
        .iter()
        .map(|(name, value)| (name, answer.get(name).unwrap_or(value)));
    let added = answer.iter().filter(|(name, _)| asked.get(name).is_none());
    own.chain(added)
        .map(|(name, value)| (name, value.clone()))
        .collect()
}
