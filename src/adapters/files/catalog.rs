//! A folder's entries, as records and as a catalog.

use super::aside;
use super::path::is_temporary;
use super::rules::Reading;
use super::{Entry, Fault, FilePath, Kind, OpenFiles, Session, Store, Writer};
use crate::adapter::{CatalogItem, ItemStatus, ReplyWriter};
use crate::adapters::text::bad_request;
use crate::{Columns, Record, Result, Value};

pub(super) const NEITHER: &str = "it is neither a file nor a folder";

const COLUMNS: [&str; 4] = ["name", "kind", "size", "modified"];
/// What a flow's listing has after those. The last two are for files that the flow has consumed.
const FOR_FLOWS: [&str; 4] = ["open", "identity", "path", "taken"];
const KINDS: [&str; 5] = ["file", "folder", "link", "other", "misnamed"];

async fn entries(store: &mut impl Store, path: &FilePath, probe: bool) -> Result<Vec<Entry>> {
    let whole = store.list(path, probe).await.and_then(|listing| match listing.cut {
        Some(words) => Err(Fault::refused(format!(
            "the server lists only a part of it ({words}); raise its limit, which for Pure-FTPd \
             is `LimitRecursion`, or spread the files over folders"
        ))),
        None => Ok(listing.entries),
    });
    let mut entries = whole.map_err(|fault| fault.harmless(&format!("list {path}")))?;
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

fn is_shown(entry: &Entry) -> bool {
    entry.name != aside::FOLDER.as_bytes()
}

/// Those of [`COLUMNS`].
fn values(entry: &Entry) -> Vec<Value> {
    let (name, kind) = name_and_kind(entry);
    let size = entry.stat.size.filter(|_| entry.stat.kind == Kind::File);
    let modified = entry.stat.time().map(Value::Time);
    vec![name.into(), kind.into(), size.into(), modified.into()]
}

impl<S: Store> Session<S> {
    pub(super) async fn list(&mut self, path: &FilePath, reply: &ReplyWriter) -> Result<()> {
        let mut found = entries(&mut self.store, path, false).await?;
        if !found.iter().all(is_shown) {
            let tidied = self.tidy(path, Some(reply)).await;
            tidied.map_err(|fault| fault.harmless(&format!("list {path}")))?;
            found = entries(&mut self.store, path, false).await?;
        }
        let columns = Columns::from_iter(COLUMNS);
        for entry in found.into_iter().filter(is_shown) {
            (reply.send(Record::from_columns(columns.clone(), values(&entry)))).await;
        }
        Ok(())
    }

    pub(super) async fn list_for_flow(
        &mut self,
        path: &FilePath,
        reading: &Reading,
        reply: &ReplyWriter,
    ) -> Result<()> {
        let failed = |fault: Fault| fault.harmless(&format!("list {path}"));
        let columns = Columns::from_iter(COLUMNS.into_iter().chain(FOR_FLOWS));
        let record = |entry: &Entry, writer: Writer, aside: [Value; 2]| {
            let identity = entry
                .stat
                .identity
                .map(|one| (one ^ entry.birth).cast_signed());
            let mut values = values(entry);
            values.extend([Value::from(writer == Writer::Open), Value::from(identity)]);
            values.extend(aside);
            Record::from_columns(columns.clone(), values)
        };
        reply.set_meta("location", &self.location);
        if let Some(move_to) = &reading.sweep {
            let watched = self.sweep(path, (reading.reader, move_to.as_ref()), Some(reply));
            for file in watched.await.map_err(failed)? {
                let entry = Entry::new(file.name.as_bytes(), file.stat);
                let aside = [file.path.into(), file.taken.cast_signed().into()];
                reply.send(record(&entry, file.writer, aside)).await;
            }
        }
        let found = entries(&mut self.store, path, false).await?;
        // After the listing, so a file that is closed now has at least the size that is listed.
        let open = match found.iter().any(|entry| entry.stat.kind == Kind::File) {
            true => self.store.open_files(path).await.map_err(failed)?,
            false => OpenFiles::default(),
        };
        for entry in found.into_iter().filter(is_shown) {
            let writer = open.writer(&entry.stat);
            (reply.send(record(&entry, writer, [Value::Null, Value::Null]))).await;
        }
        Ok(())
    }
}

pub(super) async fn items(store: &mut impl Store) -> Result<Vec<CatalogItem>> {
    let entries = entries(store, &FilePath::default(), true).await?;
    let items = entries.into_iter().filter(is_shown).map(|entry| {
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
