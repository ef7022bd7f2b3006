//! `tollgate run --dry-run`.

use std::process::ExitCode;

use super::summary::nothing_came;
use crate::cli::{Failure, note, output};
use crate::flow::{Flow, Parcel};
use crate::{Broker, Item, Record, Value};

const SHOWN: usize = 10;

/// Of a file or message that moves as bytes.
const SHOWN_BYTES: usize = 200;

pub(super) async fn show(
    broker: &Broker,
    flows: &[Flow],
    expects_data: bool,
) -> Result<ExitCode, Failure> {
    let (mut status, mut seen) = (0, 0);
    for flow in flows {
        let (mut items, mut failures) = (Vec::new(), Vec::new());
        match flow.preview(broker, SHOWN).await {
            Ok(parcels) => {
                note(match parcels.len() {
                    0 => format!("{}: the source is empty", flow.name()),
                    count => format!("{}: the first {count}; nothing is changed", flow.name()),
                });
                seen += parcels.len();
                for parcel in parcels {
                    match parcel {
                        Ok(parcel) => items.push(item(&parcel)),
                        Err(error) => failures.push(Failure::failed(&error).caused_by(error)),
                    }
                }
            }
            Err(error) => failures.push(error.into()),
        }
        output::print_all(items).await?;
        for failure in failures {
            failure.report();
            status = status.max(failure.status());
        }
    }
    match status {
        0 if expects_data && seen == 0 => Err(nothing_came()),
        status => Ok(status.into()),
    }
}

fn item(parcel: &Parcel) -> Item {
    if let Some(record) = parcel.record() {
        return record.clone().into();
    }
    let bytes = parcel.bytes().unwrap_or_default();
    let start = String::from_utf8_lossy(&bytes[..bytes.len().min(SHOWN_BYTES)]);
    let record = Record::new().with("origin", parcel.origin());
    record.with("begins", Value::from(&*start)).into()
}
