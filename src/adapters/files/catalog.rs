//! A folder's entries, as records and as a catalog.

use super::path::is_temporary;
use super::{Entry, FilePath, Kind, Store};
use crate::adapter::{CatalogItem, ItemStatus, ReplyWriter};
use crate::adapters::text::bad_request;
use crate::{Columns, Record, Result, Value};

pub(super) const NEITHER: &str = "it is neither a file nor a folder";

const COLUMNS: [&str; 4] = ["name", "kind", "size", "modified"];
const KINDS: [&str; 5] = ["file", "folder", "link", "other", "misnamed"];

async fn entries(store: &mut impl Store, path: &FilePath, probe: bool) -> Result<Vec<Entry>> {
    let entries = store.list(path, probe).await;
    let mut entries = entries.map_err(|fault| fault.harmless(&format!("list {path}")))?;
    entries.retain(|entry| !is_temporary(&entry.name));
    entries.sort_unstable_by(|a, b| a.name.cmp(&b.name));
    Ok(entries)
}

fn name_and_kind(entry: &Entry) -> (String, &'static str) {
    let [file, folder, link, other, misnamed] = KINDS;
    let kind = match entry.stat.kind {
        _ if str::from_utf8(&entry.name).is_err() => misnamed,
        Kind::File => file,
        Kind::Folder => folder,
        Kind::Link => link,
        Kind::Other => other,
    };
    (String::from_utf8_lossy(&entry.name).into_owned(), kind)
}

pub(super) async fn send_listing(
    store: &mut impl Store,
    path: &FilePath,
    reply: &ReplyWriter,
) -> Result<()> {
    let columns = Columns::from_iter(COLUMNS);
    for entry in entries(store, path, false).await? {
        let (name, kind) = name_and_kind(&entry);
        let size = entry.stat.size.filter(|_| entry.stat.kind == Kind::File);
        let modified = entry.stat.time().map(Value::Time);
        let values = vec![name.into(), kind.into(), size.into(), modified.into()];
        (reply.send(Record::from_columns(columns.clone(), values))).await;
    }
    Ok(())
}

pub(super) async fn items(store: &mut impl Store) -> Result<Vec<CatalogItem>> {
    let entries = entries(store, &FilePath::default(), true).await?;
    let items = entries.into_iter().map(|entry| {
        let (name, kind) = name_and_kind(&entry);
        let item = CatalogItem::new(name, kind);
        let flaw = match (entry.stat.kind, entry.denied) {
            _ if str::from_utf8(&entry.name).is_err() => "its name is not UTF-8",
            (Kind::Link, _) => "it leads nowhere, or out of the resource's root",
            (Kind::Other, _) => NEITHER,
            (_, Some(cause)) => return item.with_status(ItemStatus::Denied, cause),
            (_, None) => return item,
        };
        item.with_status(ItemStatus::Broken, flaw)
    });
    Ok(items.collect())
}

pub(super) async fn schema(store: &mut impl Store, name: &str) -> Result<Record> {
    let path = FilePath::parse(name)?;
    let stat = store.stat(&path).await;
    let stat = stat.map_err(|fault| fault.harmless(&format!("describe {path}")))?;
    let typed = |name: Value| Record::new().with("type", name);
    let words = |words: &[&str]| Value::List(words.iter().map(|word| (*word).into()).collect());
    match stat.kind {
        Kind::File => {
            Ok(typed("string".into()).with("contentMediaType", "application/octet-stream"))
        }
        Kind::Folder => {
            let columns = [
                typed("string".into()),
                typed("string".into()).with("enum", words(&KINDS)),
                typed(words(&["integer", "null"])),
                typed(words(&["string", "null"])).with("format", "date-time"),
            ];
            let properties = Record::from_iter(COLUMNS.into_iter().zip(columns));
            let record = typed("object".into()).with("properties", properties);
            Ok(record.with("required", words(&COLUMNS)))
        }
        _ => Err(bad_request(format!("cannot describe {path}: {NEITHER}"))),
    }
}
