//! One `[budgets.NAME]` table.

use std::collections::BTreeSet;

use super::entry::{Entry, Fault, nearest, unknown_key};
use super::layer::Layer;
use crate::names::{NAME_RULE, is_name};

const LARGEST: usize = 1_000_000;
const KEYS: &[&str] = &["max", "shared", "floor"];

#[derive(Clone)]
pub(super) struct Budget {
    pub(super) name: String,
    pub(super) max: usize,
    /// That of `max`.
    pub(super) line: usize,
    pub(super) shared: Option<Sharing>,
}

#[derive(Clone, Copy)]
pub(super) struct Sharing {
    #[cfg_attr(not(any(feature = "fleet", feature = "registry")), expect(dead_code))]
    pub(super) floor: usize,
    /// That of `shared`.
    pub(super) line: usize,
}

impl Budget {
    pub(super) fn read(table: &Entry<'_>) -> Result<Self, Fault> {
        let name = table.key;
        if !is_name(name) {
            return Err(table.fault(format!("the name of a budget must be {NAME_RULE}")));
        }
        let heading = format!("[budgets.{name}]");
        let entries = table.table().map_err(|_| match name {
            "max" => table.fault("a budget needs a name: write [budgets.NAME] above `max`"),
            _ => table.must_be(&format!("a table: write {heading} with its `max` below")),
        })?;
        if let Some(other) = entries.iter().find(|entry| !KEYS.contains(&entry.key)) {
            return Err(match other.line == table.line && other.table().is_ok() {
                true => table
                    .fault(r#"a budget's name with a dot needs quotes, as in [budgets."eu.db"]"#),
                false => unknown_key(other.key, other.line, &format!("in {heading}"), KEYS),
            });
        }
        let find = |key| entries.iter().find(|entry| entry.key == key);
        let up_to = |entry: &Entry<'_>, most| match entry.count()? {
            count if (1..=most).contains(&count) => Ok(count),
            _ => Err(entry.must_be(&format!("1 to {most}"))),
        };
        let limit = find("max").ok_or_else(|| table.fault(format!("{heading} needs `max`")))?;
        let max = up_to(limit, LARGEST)?;
        let shared = match (find("shared"), find("floor")) {
            (Some(shared), floor) if shared.flag()? => Some(Sharing {
                floor: floor.map_or(Ok(1), |floor| up_to(floor, max))?,
                line: shared.line,
            }),
            (None, Some(floor)) => return Err(floor.fault("`floor` needs `shared = true`")),
            _ => None,
        };
        Ok(Self {
            name: name.to_owned(),
            max,
            line: limit.line,
            shared,
        })
    }
}

/// Refuses the first `budget = "NAME"` for which the file has no table.
pub(super) fn check_members<'a>(
    budgets: &[Budget],
    layers: impl Iterator<Item = &'a Layer>,
) -> Result<(), Fault> {
    let names: BTreeSet<_> = budgets.iter().map(|one| &*one.name).collect();
    let joins = layers.filter_map(|layer| Some((layer.line("budget")?, layer.budget.as_deref()?)));
    let Some((line, name)) = joins.filter(|(_, name)| !names.contains(name)).min() else {
        return Ok(());
    };
    let hint = match nearest(name, names.iter().copied()) {
        Some(nearest) => format!("did you mean `{nearest}`?"),
        None if names.is_empty() => "add [budgets.NAME] with its `max`".to_owned(),
        None => format!("the budgets are {}", Vec::from_iter(names).join(", ")),
    };
    let message = format!("`budget` names no budget of this file; {hint}");
    Err(Fault::new(line, message))
}
