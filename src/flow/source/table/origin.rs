//! Which database and table a source is, as far as its server [tells](crate::adapter::Dialect::origin()).

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::ordered::Ordered;
use crate::flow::waits::may_pass;
use crate::{Request, Result, Value};

/// The facts that hold for as long as the source is the same one.
const LASTING: [&str; 3] = ["cluster", "database", "relation"];

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Origin(BTreeMap<String, String>);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Likeness {
    Same,
    /// Only the rows can tell another source from a failover or a change to the table.
    Unsure,
    Different,
}

impl Origin {
    /// Takes out of `queries` those that the server refuses, as it does for lack of a right.
    pub(super) async fn read(ordered: &Ordered, queries: &mut Vec<&'static str>) -> Result<Self> {
        let mut facts = BTreeMap::new();
        for query in queries.clone() {
            let rows = match ordered.get(request(ordered, query)).await {
                Ok(rows) => rows,
                Err(error) if may_pass(&error) => return Err(error),
                Err(_) => {
                    queries.retain(|one| *one != query);
                    continue;
                }
            };
            for (name, value) in rows.iter().flat_map(|row| row.iter()) {
                let text = match value.as_str() {
                    Some(text) => text.to_owned(),
                    None if value.is_null() => continue,
                    None => serde_json::to_string(value).unwrap_or_default(),
                };
                facts.insert(name.to_owned(), text);
            }
        }
        Ok(Self(facts))
    }

    pub(super) fn likeness(&self, now: &Self) -> Likeness {
        let one = |(name, old): (&String, &String)| match now.0.get(name) {
            Some(new) if new != old && LASTING.contains(&name.as_str()) => Likeness::Different,
            Some(new) if new != old => Likeness::Unsure,
            _ => Likeness::Same,
        };
        self.0.iter().map(one).max().unwrap_or(Likeness::Same)
    }

    /// Takes the facts of `now`, and gives whether any is news.
    pub(super) fn learn(&mut self, now: Self) -> bool {
        let before = self.clone();
        self.0.extend(now.0);
        *self != before
    }

    pub(super) fn reuses_ids(&self) -> bool {
        self.0.contains_key("reuses_ids")
    }

    /// Whether the table could be emptied and filled with none of these facts changing.
    pub(super) fn may_hide_refill(&self) -> bool {
        self.0.contains_key("created") && !self.0.contains_key("table_id")
    }

    pub(super) fn lacks_locks(&self) -> bool {
        self.0.contains_key("lacks_locks")
    }

    /// Whether [`database`](Self::database) tells it from those on other servers.
    pub(super) fn names_server(&self) -> bool {
        self.0.contains_key("cluster") || self.0.contains_key("server")
    }

    pub(super) fn database(&self) -> String {
        let fact = |name: &str| self.0.get(name).map_or("", String::as_str);
        ["cluster", "server", "database"].map(fact).join(" ")
    }
}

fn request(ordered: &Ordered, query: &str) -> Request {
    let (schema, name) = ordered.relation.schema_and_name();
    let (mut args, mut parts) = (ordered.arguments(), query.split('{'));
    let mut statement = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let (text, rest) = match part.split_once('}') {
            Some(("table", rest)) => (ordered.relation.table(), rest),
            Some(("schema", rest)) => (schema, rest),
            Some(("name", rest)) => (Some(name), rest),
            Some(("column", rest)) => (ordered.columns.first().map(String::as_str), rest),
            _ => {
                statement.extend(["{", part]);
                continue;
            }
        };
        statement += &args.bind(text.map_or(Value::Null, Value::from));
        statement += rest;
    }
    args.request(statement)
}
