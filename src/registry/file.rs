//! The resources of the settings file, and reading it again.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;

use super::Definition;
use super::changes::Start;
use super::core::{Core, Outcome, wrong};
use super::entry::{Entry, Origin};
use super::session::Session;
use crate::config::Config;
use crate::config::tables::Tables;
use crate::{Cause, Error, ErrorKind, Result};

pub(super) struct SettingsFile {
    pub(super) path: Option<PathBuf>,
    /// As they are in force.
    pub(super) tables: Tables,
}

impl Session {
    pub(super) async fn reload(self) -> Outcome<()> {
        let reload = async |this: Self| {
            let core = &this.core;
            let mut file = core.file.lock().await;
            let path = file
                .path
                .clone()
                .ok_or_else(|| wrong("there is no settings file to read again"))?;
            let config = core.reader.clone().read(path)?;
            let (tables, entries) = (config.tables()?, core.entries_of(&config)?);
            if tables.broker != file.tables.broker {
                return Err(wrong("[broker] changes only at a restart").into());
            }
            if tables.fleet != file.tables.fleet {
                let fixed =
                    "[fleet], and a budget's `shared` and `floor`, change only at a restart";
                return Err(wrong(fixed).into());
            }
            core.store.save(this.note("reload", ""), Vec::new()).await?;
            let new_layers = tables.layers != file.tables.layers;
            core.admin.adopt_layers(&config.base_builder());
            core.budgets.send_replace(tables.budgets.clone());
            file.tables = tables;
            let faults = core.apply(&file.tables.budgets, entries, new_layers).await;
            let lines = faults.iter().map(|fault| format!("\n  {fault}"));
            match faults.is_empty() {
                true => Ok(()),
                false => Err(wrong(format!(
                    "the file is in force, but for:{}",
                    String::from_iter(lines)
                ))
                .into()),
            }
        };
        self.in_turn(Vec::new(), reload).await
    }
}

impl Core {
    /// The file's resources. Fails unless they and the stored ones that serve work under its
    /// defaults and fit its budgets.
    pub(super) fn entries_of(&self, config: &Config) -> Result<Vec<Entry>> {
        let (tables, builder) = (config.tables()?, config.base_builder());
        let compile = |name: &str, definition, origin| {
            let older = self.get(name);
            let entry =
                self.compile_under(Some(&builder), name, definition, origin, older.as_deref());
            entry.map_err(|error| config.locate(error))
        };
        let mut entries = Vec::new();
        for (name, table) in &tables.resources {
            if self
                .get(name)
                .is_some_and(|old| old.origin == Origin::Store)
            {
                let error = wrong("a registered resource has this name");
                return Err(config.locate(error.with_resource(name)));
            }
            let definition = Definition::of_table(table).or("enabled", true);
            entries.push(match compile(name, definition.clone(), Origin::File) {
                // Its variable need not be set.
                Err(fault) if !definition.is_enabled() && definition.has("url_env") => {
                    self.entry(name, definition, Origin::File, Err(fault))
                }
                other => other?,
            });
        }
        let stored = self
            .all()
            .into_iter()
            .filter(|one| one.origin == Origin::Store && one.is_serving());
        let stored = stored.map(|one| compile(&one.name, one.definition.clone(), Origin::Store));
        let stored: Vec<_> = stored.collect::<Result<_>>()?;
        check_budgets(&tables.budgets, entries.iter().chain(&stored))
            .map_err(|error| config.locate(error))?;
        Ok(entries)
    }

    /// Gives what went wrong.
    async fn apply(
        self: &Arc<Self>,
        budgets: &BTreeMap<String, usize>,
        entries: Vec<Entry>,
        new_layers: bool,
    ) -> Vec<Error> {
        let set_budgets = || {
            join_all(
                budgets
                    .iter()
                    .map(|(name, max)| self.broker().set_budget(name, *max)),
            )
        };
        // A lowered budget may fit only afterwards, but a new or raised one is needed now.
        set_budgets().await;
        let (listed, old) = (
            BTreeSet::from_iter(entries.iter().map(|one| one.name.clone())),
            self.all(),
        );
        let others = old.iter().filter(|one| !listed.contains(&one.name));
        let (gone, stored): (Vec<_>, Vec<_>) = others.partition(|one| one.origin == Origin::File);
        join_all(gone.into_iter().map(|one| self.unlist(&one.name))).await;
        let stored = stored.into_iter().map(|one| (one.name.clone(), None));
        let listed = entries.into_iter().map(|one| (one.name.clone(), Some(one)));
        let mut work: Vec<_> = listed.chain(stored).collect();
        let refresh = |(name, entry): &(String, Option<Entry>)| {
            self.refresh(name.clone(), entry.clone(), new_layers)
        };
        let mut outcomes = join_all(work.iter().map(refresh)).await;
        // A minimum that grows may have had to wait for one that shrinks.
        let is_misfit = |outcome: &Result<()>| {
            outcome
                .as_ref()
                .is_err_and(|error| error.kind() == ErrorKind::Settings)
        };
        let mut misfits = outcomes.iter().map(is_misfit);
        work.retain(|_| misfits.next() == Some(true));
        outcomes.retain(|outcome| !is_misfit(outcome));
        outcomes.extend(join_all(work.iter().map(refresh)).await);
        outcomes.extend(set_budgets().await);
        outcomes.into_iter().filter_map(Result::err).collect()
    }

    async fn unlist(&self, name: &str) {
        let _turn = self.turns_to_change(vec![name.to_owned()]).await;
        if let Some(old) = self.get(name) {
            self.forget(name);
            self.drain(&old, Duration::MAX).await;
        }
    }

    /// Puts a resource under the new defaults, and under its entry of the file if it has one.
    async fn refresh(
        self: &Arc<Self>,
        name: String,
        listed: Option<Entry>,
        new_layers: bool,
    ) -> Result<()> {
        let is_same = |old: Arc<Entry>| {
            !old.stale && (listed.as_ref()).is_none_or(|new| new.definition == old.definition)
        };
        if !new_layers && self.get(&name).is_some_and(is_same) {
            return Ok(());
        }
        let _turn = self.turns_to_change(vec![name.clone()]).await;
        let mut old = self.get(&name);
        if let Some(entry) = old.as_deref().filter(|old| new_layers && old.is_serving()) {
            // Remembered, so that the next reload tries again if this one fails.
            old = Some(self.publish(Entry {
                stale: true,
                ..entry.clone()
            }));
        }
        let new = match (old.as_deref(), listed) {
            (Some(old), Some(_)) if old.origin == Origin::Store => {
                return Err(wrong(format!(
                    "{name}: a registered resource has this name"
                )));
            }
            (Some(old), Some(new)) if old.definition == new.definition && !old.stale => {
                return Ok(());
            }
            (_, Some(new)) => new,
            (Some(old), None) if old.stale => {
                self.compile(&name, old.definition.clone(), old.origin, Some(old))?
            }
            (_, None) => return Ok(()),
        };
        let is_other_type =
            |old: &mut Arc<Entry>| old.is_serving() && old.type_name() != new.type_name();
        if let Some(other) = old.take_if(is_other_type) {
            if new.definition.is_enabled()
                && let Err(error) = self.try_out(&new).await
                && error.cause() != Some(Cause::BudgetTooSmall)
            {
                return Err(Error::new(error.kind(), format!("{name}: {error}")).caused_by(error));
            }
            self.drain(&other, Duration::MAX).await;
        }
        self.put_in_force(old.as_deref(), new, Start::Eventually, None)
            .await?;
        Ok(())
    }
}

fn check_budgets<'a>(
    budgets: &BTreeMap<String, usize>,
    entries: impl Iterator<Item = &'a Entry>,
) -> Result<()> {
    // Each budget's sum of minimums, and whether a member has none.
    let mut needs = BTreeMap::<&str, (usize, bool)>::new();
    for entry in entries.filter(|entry| entry.definition.is_enabled()) {
        let (name, compiled) = (&entry.name, entry.compiled.as_ref().ok());
        let Some((budget, floor)) = compiled.and_then(|one| one.validated.budget.as_ref()) else {
            continue;
        };
        let lacking = || {
            wrong(format!(
                "`{name}` is in the budget `{budget}`, which the file lacks"
            ))
        };
        let (max, (sum, without)) = (
            budgets.get(budget).ok_or_else(lacking)?,
            needs.entry(budget).or_default(),
        );
        (*sum, *without) = (*sum + floor, *without || *floor == 0);
        if *sum + usize::from(*without) > *max {
            let error = wrong(format!(
                "the budget `{budget}` is too small: its `max` is {max}, its members' minimums \
                 add up to {sum}, and those without one need a connection"
            ));
            return Err(error
                .with_resource(name)
                .with_settings([format!("budgets.{budget}")]));
        }
    }
    Ok(())
}
