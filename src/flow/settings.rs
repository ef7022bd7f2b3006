//! One `[flows.NAME]` table.

use std::collections::BTreeMap;

use super::ends::Reading;
use super::format::Format;
use super::{After, Destination, FindStored, Flow, Source};
use crate::config::Config;
use crate::config::entry::{Entry, Fault, unknown_key};
use crate::names::{NAME_RULE, is_name};

const FLOW: &[&str] = &[
    "from",
    "through",
    "to",
    "failed",
    "batch",
    "batch_bytes",
    "batch_time",
    "attempts",
    "delivery",
    "outage_timeout",
    "exit_if_empty",
    "wait",
    "max_empty_polls",
    "quiet_after",
    "owners",
];
const ANY_END: &[&str] = &["resource", "what", "args", "meta"];
const FROM: &[&str] = &[
    "format", "after", "move_to", "settle", "cursor", "window", "key", "group", "consumer", "id",
];
const THROUGH: &[&str] = &["format", "fields", "rename", "merge"];
const TO: &[&str] = &["format", "fields", "rename", "key"];

pub(super) fn read(
    table: &Entry<'_>,
    config: &Config,
    stored: FindStored<'_>,
) -> Result<Flow, Fault> {
    let name = table.key;
    if !is_name(name) {
        return Err(table.fault(format!("the name of a flow must be {NAME_RULE}")));
    }
    let heading = format!("[flows.{name}]");
    if ["from", "to"].contains(&name) {
        return Err(table.fault("a flow needs a name: write [flows.NAME] above its settings"));
    }
    let entries = table.table()?;
    if let Some(other) = entries.iter().find(|one| !FLOW.contains(&one.key)) {
        let key = other.key;
        let is_read = FROM.contains(&key) || Format::OPTIONS.contains(&key);
        return Err(match (is_read, TO.contains(&key)) {
            (true, true) => other.fault(format!("`{key}` belongs inside `from` or `to`")),
            (true, false) => other.fault(format!("`{key}` belongs inside `from`")),
            (false, true) => other.fault(format!("`{key}` belongs inside `to`")),
            (false, false) => unknown_key(key, other.line, &format!("in {heading}"), FLOW),
        });
    }
    let find = |key: &str| entries.iter().find(|one| one.key == key);
    let need = |key: &str| find(key).ok_or_else(|| table.fault(format!("{heading} needs `{key}`")));
    let owners = find("owners").map_or(Ok(Vec::new()), names)?;
    let known = &|resource: &str| {
        let declared = config.check_declared(resource);
        declared.or_else(|cause| {
            is_name(resource)
                .then(|| stored(resource, &owners))
                .flatten()
                .unwrap_or(Err(cause))
        })
    };
    let from = End::read(need("from")?, FROM, known)?.source()?;
    let to = End::read(need("to")?, TO, known)?.destination()?;
    let mut flow = Flow::new(name, from, to);
    flow.owners.clone_from(&owners);
    for entry in &entries {
        match entry.key {
            "through" => flow.through = Some(End::read(entry, THROUGH, known)?.destination()?),
            "failed" => flow.failed = Some(End::read(entry, &[], known)?.destination()?),
            "batch" => flow.batch = Some(entry.count()?),
            "batch_bytes" => flow.batch_bytes = entry.count()?,
            "batch_time" => flow.batch_time = entry.duration()?,
            "attempts" => flow.attempts = entry.count()?.try_into().unwrap_or(u32::MAX),
            "delivery" => {
                let word = entry.text()?.to_lowercase().replace(['_', ' '], "-");
                if !["exactly-once", "at-least-once"].contains(&word.as_str()) {
                    return Err(entry.must_be(r#""exactly-once" or "at-least-once""#));
                }
                flow.exactly_once = Some(word == "exactly-once");
            }
            "outage_timeout" => flow.outage_timeout = entry.duration_or_off()?,
            "exit_if_empty" => flow.exit_if_empty = Some(entry.flag()?),
            "wait" => flow = flow.wait(entry.duration()?),
            "max_empty_polls" => flow.max_empty_polls = entry.count()? as u64,
            "quiet_after" => flow.quiet_after = entry.count()? as u64,
            _ => {}
        }
    }
    (flow.check()).map_err(|(key, message)| find(key).unwrap_or(table).fault(message))?;
    Ok(flow)
}

/// `from`, `through`, `to` or `failed`.
struct End<'a> {
    resource: &'a str,
    what: &'a str,
    entries: Vec<Entry<'a>>,
}

impl<'a> End<'a> {
    fn read(
        end: &Entry<'a>,
        own: &[&'static str],
        check: &dyn Fn(&str) -> Result<(), String>,
    ) -> Result<Self, Fault> {
        let shape = r#"a table, such as { resource = "NAME", what = "..." }"#;
        let entries = end.table().map_err(|_| end.must_be(shape))?;
        let mut known = [ANY_END, own].concat();
        if own.contains(&"format") {
            known.extend(Format::OPTIONS);
        }
        if let Some(other) = entries.iter().find(|one| !known.contains(&one.key)) {
            let place = format!("in `{}`", end.key);
            return Err(unknown_key(other.key, other.line, &place, &known));
        }
        let need = |key: &str| {
            let found = entries.iter().find(|one| one.key == key);
            found.ok_or_else(|| end.fault(format!("`{}` needs `{key}`", end.key)))
        };
        let resource = need("resource")?;
        check(resource.text()?).map_err(|cause| resource.fault(cause))?;
        Ok(Self {
            resource: resource.text()?,
            what: need("what")?.text()?,
            entries,
        })
    }

    fn find(&self, key: &str) -> Option<&Entry<'a>> {
        self.entries.iter().find(|one| one.key == key)
    }

    fn source(self) -> Result<Source, Fault> {
        let mut source = Source::new(self.resource, self.what);
        source.reading = self.reading()?;
        source.after = self.after()?;
        for entry in &self.entries {
            match entry.key {
                "args" => source.args = names(entry)?,
                "meta" => source.meta = pairs(entry)?.into_iter().collect(),
                "settle" => source.settle = Some(entry.duration()?),
                "cursor" => source.cursor = names(entry)?,
                "window" => source.window = Some(entry.count()?),
                "key" => match <[String; 1]>::try_from(names(entry)?) {
                    Ok(column) => source.key = column.into(),
                    Err(_) => return Err(entry.must_be("one column")),
                },
                "id" => source.id = Some(entry.text()?.to_owned()),
                "group" => source.group = Some(entry.text()?.to_owned()),
                "consumer" => source.consumer = Some(entry.text()?.to_owned()),
                _ => {}
            }
        }
        Ok(source)
    }

    fn destination(self) -> Result<Destination, Fault> {
        let mut destination = Destination::new(self.resource, self.what);
        if let Reading::Records(format) = self.reading()? {
            destination.format = Some(format);
        }
        for entry in &self.entries {
            match entry.key {
                "args" => destination.args = names(entry)?,
                "meta" => destination.meta = BTreeMap::from_iter(pairs(entry)?),
                "key" => destination.key = names(entry)?,
                "fields" => destination.fields = Some(names(entry)?),
                "rename" => destination.rename = pairs(entry)?,
                "merge" => destination.merge = entry.flag()?,
                _ => {}
            }
        }
        Ok(destination)
    }

    fn after(&self) -> Result<Option<After>, Fault> {
        let after = self.find("after");
        let word = after.map(Entry::text).transpose()?.map(str::to_lowercase);
        match (after.zip(word.as_deref()), self.find("move_to")) {
            (Some((_, "move")), Some(folder)) => Ok(Some(After::Move(folder.text()?.to_owned()))),
            (Some((after, "move")), None) => {
                Err(after.fault(r#"`after = "move"` needs `move_to`, a folder under the root"#))
            }
            (_, Some(folder)) => Err(folder.fault(r#"`move_to` needs `after = "move"`"#)),
            (Some((_, "delete")), None) => Ok(Some(After::Delete)),
            (Some((_, "keep")), None) => Ok(Some(After::Keep)),
            (Some((after, _)), None) => Err(after.must_be(r#""delete", "move" or "keep""#)),
            (None, None) => Ok(None),
        }
    }

    /// An option without a `format` means the one of WHAT's extension, or else CSV.
    fn reading(&self) -> Result<Reading, Fault> {
        let mut format = None;
        let mut unformatted = Reading::AsNeeded;
        if let Some(entry) = self.find("format") {
            match entry.text()?.to_lowercase().as_str() {
                "bytes" => unformatted = Reading::Bytes,
                name => {
                    let named = Format::named(name);
                    let choices = r#""csv", "json", "jsonl", "xlsx" or "bytes""#;
                    format = Some(named.ok_or_else(|| entry.must_be(choices))?);
                }
            }
        }
        for entry in (self.entries.iter()).filter(|one| Format::OPTIONS.contains(&one.key)) {
            if unformatted == Reading::Bytes {
                return Err(entry.fault(format!("`{}` does not apply to bytes", entry.key)));
            }
            let value = (entry.texts().map(|all| all.join(","))).or_else(|_| entry.option())?;
            let so_far = format.or_else(|| Format::of_file(self.what));
            let set = so_far.unwrap_or_else(Format::csv).option(entry.key, &value);
            format = Some(set.map_err(|error| entry.fault(error.to_string()))?);
        }
        Ok(format.map_or(unformatted, Reading::Records))
    }
}

/// A list of texts, or one alone.
fn names(entry: &Entry<'_>) -> Result<Vec<String>, Fault> {
    let names = (entry.text().map(|one| vec![one])).or_else(|_| entry.texts())?;
    Ok(names.into_iter().map(str::to_owned).collect())
}

fn pairs(entry: &Entry<'_>) -> Result<Vec<(String, String)>, Fault> {
    (entry.table()?.iter())
        .map(|one| Ok((one.key.to_owned(), one.option()?)))
        .collect()
}
