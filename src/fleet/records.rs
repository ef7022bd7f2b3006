//! A budget's keys and values in etcd. `docs/internals/storage.md` describes them.

use std::collections::BTreeSet;

use etcd_client::{Compare, CompareOp, KeyValue, PutOptions, Txn, TxnOp};
use serde::Deserialize;
use serde_json::json;

use super::share::{Change, Keys, Rest, Stored, View, Write};

const VERSION: u32 = 1;
const FLOOR: &str = "floor";
const REST: &str = "rest";

/// Counts are `u32`, so that no sum of them overflows.
#[derive(Deserialize)]
struct FloorValue {
    floor: u32,
}

#[derive(Deserialize)]
struct RestValue {
    claim: u32,
    want: u32,
    max: u32,
}

#[derive(Deserialize)]
struct Versioned {
    version: u32,
}

/// The keys of one budget of one fleet.
#[derive(Clone)]
pub(super) struct Prefix(String);

impl Prefix {
    pub(super) fn new(fleet: &str, budget: &str) -> Self {
        Self(format!("tollgate/{fleet}/{budget}/"))
    }

    pub(super) fn as_str(&self) -> &str {
        &self.0
    }

    /// A broker's keys, and the condition that they have these revisions.
    fn unchanged(&self, broker: &str, revisions: [i64; 2]) -> ([String; 2], Txn) {
        let keys = [FLOOR, REST].map(|part| format!("{}{broker}/{part}", self.0));
        let same = |(key, at): (&String, i64)| Compare::mod_revision(&**key, CompareOp::Equal, at);
        let txn = Txn::new().when(Vec::from_iter(keys.iter().zip(revisions).map(same)));
        (keys, txn)
    }

    pub(super) fn withdrawal(&self, broker: &str, revisions: [i64; 2]) -> Txn {
        let (keys, txn) = self.unchanged(broker, revisions);
        txn.and_then(keys.map(|key| TxnOp::delete(key, None)))
    }

    pub(super) fn transaction(&self, broker: &str, write: &Write) -> Txn {
        let (floor, Rest { claim, want, max }) = match write.change {
            Change::Join(floor, rest) => (Some(floor), rest),
            Change::Update(rest) => (None, rest),
            Change::Withdraw => return self.withdrawal(broker, write.revisions),
        };
        let values = [
            floor.map(|floor| json!({"version": VERSION, "floor": floor})),
            Some(json!({"version": VERSION, "claim": claim, "want": want, "max": max})),
        ];
        let (keys, txn) = self.unchanged(broker, write.revisions);
        let puts = keys.into_iter().zip(values).zip(write.leases);
        txn.and_then(Vec::from_iter(puts.filter_map(|((key, value), lease)| {
            let options = PutOptions::new().with_lease(lease);
            Some(TxnOp::put(key, value?.to_string(), Some(options)))
        })))
    }
}

/// All that is stored under a prefix.
#[derive(Default)]
pub(super) struct Records {
    pub(super) view: View,
    /// Keys of a newer version, or of something else. Any of them may be a claim.
    pub(super) unreadable: BTreeSet<String>,
}

impl Records {
    /// Takes in a key that was stored, or one that was `deleted`.
    pub(super) fn apply(&mut self, prefix: &Prefix, record: &KeyValue, deleted: bool) {
        let key = String::from_utf8_lossy(record.key());
        let path = key.strip_prefix(prefix.as_str()).unwrap_or_default();
        let (broker, part) = path.split_once('/').unwrap_or_default();
        let keys = self.view.entry(broker.to_owned()).or_default();
        let record = Some(record).filter(|_| !deleted);
        let is_read = match part {
            FLOOR => {
                keys.floor = read(record, |value: FloorValue| value.floor as usize);
                keys.floor.is_some()
            }
            REST => {
                keys.rest = read(record, |value: RestValue| Rest {
                    claim: value.claim as usize,
                    want: value.want as usize,
                    max: value.max as usize,
                });
                keys.rest.is_some()
            }
            _ => false,
        };
        if let Keys {
            floor: None,
            rest: None,
        } = keys
        {
            self.view.remove(broker);
        }
        match is_read || deleted {
            true => self.unreadable.remove(&*key),
            false => self.unreadable.insert(key.into_owned()),
        };
    }
}

fn read<'a, V: Deserialize<'a>, T>(
    record: Option<&'a KeyValue>,
    convert: impl FnOnce(V) -> T,
) -> Option<Stored<T>> {
    let record = record?;
    let Versioned { version: VERSION } = serde_json::from_slice(record.value()).ok()? else {
        return None;
    };
    Some(Stored {
        value: convert(serde_json::from_slice(record.value()).ok()?),
        revision: record.mod_revision(),
        lease: record.lease(),
    })
}
