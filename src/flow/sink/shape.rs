//! Picking and renaming fields.

use crate::flow::format::joined;
use crate::flow::{Destination, refused};
use crate::{Columns, Record, Result};

/// The place of the field with this name, or else with one that a table would take for it.
pub(super) fn field(columns: &Columns, name: &str) -> Option<usize> {
    let names = columns.names();
    let alike = |fold: fn(&str) -> String| {
        let name = fold(name);
        names.iter().position(|one| fold(one.trim()) == name)
    };
    (names.iter().position(|one| one == name))
        .or_else(|| alike(str::to_lowercase))
        .or_else(|| alike(joined))
}

/// Shapes records, and works the layout out again only when their columns change.
pub(super) struct Shaper<'a> {
    end: &'a Destination,
    layout: Option<Layout>,
}

struct Layout {
    given: Columns,
    picked: Vec<usize>,
    sent: Columns,
}

impl<'a> Shaper<'a> {
    pub(super) fn new(end: &'a Destination) -> Self {
        Self { end, layout: None }
    }

    pub(super) fn shape(&mut self, record: &Record) -> Result<Record> {
        if !self.end.is_shaped() {
            return Ok(record.clone());
        }
        let layout = match self.layout.take() {
            Some(layout)
                if layout.given == *record.columns()
                    && layout.given.notations().eq(record.columns().notations()) =>
            {
                layout
            }
            _ => Layout::new(self.end, record.columns())?,
        };
        let Layout { picked, sent, .. } = self.layout.insert(layout);
        let values = picked.iter().map(|at| record.values()[*at].clone());
        Ok(Record::from_columns(sent.clone(), values.collect()))
    }
}

impl Layout {
    fn new(end: &Destination, given: &Columns) -> Result<Self> {
        let mut names = given.names().to_vec();
        let mut picked = Vec::from_iter(0..names.len());
        let renamed = end
            .rename
            .iter()
            .filter_map(|(old, new)| Some((field(given, old)?, new)));
        for (at, new) in renamed.clone() {
            names[at].clone_from(new);
        }
        if let Some(wanted) = &end.fields {
            picked.clear();
            for name in wanted {
                let bare = name.strip_suffix('?').unwrap_or(name);
                let by_new_name = renamed.clone().find(|(_, new)| *new == bare);
                match by_new_name.map(|(at, _)| at).or_else(|| field(given, bare)) {
                    Some(at) => {
                        if !renamed.clone().any(|(other, _)| other == at) {
                            bare.clone_into(&mut names[at]);
                        }
                        picked.push(at);
                    }
                    None if bare != name => {}
                    None => return Err(refused(format!("it has no field `{name}`"))),
                }
            }
        }
        let sent = Columns::from_iter(picked.iter().map(|at| &names[*at]));
        let sent = sent.with_notations(picked.iter().map(|at| given.notation(*at)));
        let is_twice = |new: &&String| sent.names().iter().filter(|one| one == new).count() > 1;
        if let Some(new) = renamed.map(|(_, new)| new).find(is_twice) {
            return Err(refused(format!(
                "`rename` gives two fields the name `{new}`"
            )));
        }
        Ok(Self {
            given: given.clone(),
            picked,
            sent,
        })
    }
}
