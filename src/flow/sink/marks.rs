//! What lets a receiver recognise a repeat: ids, and the metadata that its adapter declares.

use std::collections::BTreeMap;

use super::Role;
use crate::flow::Parcel;
use crate::flow::id::Id;

/// As in [`Adapter::DELIVERY_METADATA`](crate::Adapter::DELIVERY_METADATA).
type Declared = (&'static str, &'static str);

pub(super) struct Marks {
    /// One receiver may get a record from two flows, or as both the service and the destination.
    sender: Id,
    /// Those that the user has not set.
    declared: Vec<Declared>,
}

impl Marks {
    pub(super) fn new(
        flow: &str,
        role: &Role,
        declared: &[Declared],
        own: &BTreeMap<String, String>,
    ) -> Self {
        let is_unset = |one: &&Declared| !own.keys().any(|name| is_same(name, one.0));
        Self {
            sender: Id::of(flow).and([u8::from(matches!(role, Role::Through))]),
            declared: declared.iter().filter(is_unset).copied().collect(),
        }
    }

    /// That of the request, message or file which holds these parcels.
    pub(super) fn id(&self, parcels: &[Parcel]) -> Id {
        (parcels.iter()).fold(self.sender, |id, parcel| id.and(parcel.id.0.to_le_bytes()))
    }

    pub(super) fn metadata(&self, parcels: &[Parcel]) -> Vec<(&'static str, String)> {
        let fill = |(name, value): &Declared| {
            (*name, value.replace("{id}", &self.id(parcels).to_string()))
        };
        self.declared.iter().map(fill).collect()
    }
}

/// An empty value of the user's has declared metadata left out.
pub(super) fn is_opt_out(declared: &[Declared], name: &str, value: &str) -> bool {
    value.is_empty() && declared.iter().any(|one| is_same(name, one.0))
}

fn is_same(name: &str, other: &str) -> bool {
    (name.replace('_', "-")).eq_ignore_ascii_case(&other.replace('_', "-"))
}
