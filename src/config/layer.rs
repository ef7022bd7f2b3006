//! The pool settings of one table.

use super::entry::{Entry, Fault, unknown_key};
use crate::names::{NAME_RULE, is_name};
use crate::{Reset, Settings};

type Setter = fn(Settings, &Entry<'_>) -> Result<Settings, Fault>;

/// Pairs each key with the builder method of its name, and the reader of its value.
macro_rules! setters {
    ($($key:ident: $read:path,)+) => {
        &[$((stringify!($key), |settings, entry| Ok(settings.$key($read(entry)?)))),+]
    };
}

const SETTERS: &[(&str, Setter)] = setters! {
    pooled: Entry::flag,
    multiplex: Entry::flag,
    min: Entry::count,
    max: Entry::count,
    reserved: Entry::count,
    budget: budget,
    wait_timeout: Entry::duration,
    max_waiting: Entry::count,
    connect_timeout: Entry::duration,
    request_timeout: Entry::duration,
    ping_after: Entry::duration_or_off,
    ping_every: Entry::duration_or_off,
    ping_timeout: Entry::duration,
    idle_timeout: Entry::duration_or_off,
    max_lifetime: Entry::duration_or_off,
    shed_after: Entry::duration_or_off,
    shed_interval: Entry::duration,
    breaker_after: Entry::duration_or_off,
    leak_after: Entry::duration_or_off,
    deadline: Entry::duration_or_off,
    slow_after: Entry::duration_or_off,
    max_lag: Entry::duration,
    transactions: Entry::flag,
    reset: reset,
    on_connect: Entry::texts,
    metrics_label: label,
};

fn reset(entry: &Entry<'_>) -> Result<Reset, Fault> {
    match entry.text().map(str::to_lowercase).as_deref() {
        Ok("auto") => Ok(Reset::Auto),
        Ok("dirty") => Ok(Reset::Dirty),
        Ok("always") => Ok(Reset::Always),
        _ => Err(entry.must_be(r#""auto", "always" or "dirty""#)),
    }
}

fn budget<'a>(entry: &Entry<'a>) -> Result<Option<&'a str>, Fault> {
    match (entry.text(), entry.flag()) {
        (Ok(name), _) if is_name(name) => Ok(Some(name)),
        (_, Ok(false)) => Ok(None),
        _ => Err(entry.must_be("the name of a budget in quotes, or false for none")),
    }
}

fn label<'a>(entry: &Entry<'a>) -> Result<&'a str, Fault> {
    (Some(entry.text()?).filter(|label| is_name(label))).ok_or_else(|| entry.must_be(NAME_RULE))
}

#[derive(Clone, Default)]
pub(super) struct Layer {
    pub(super) settings: Settings,
    /// The budget that it joins, which `settings` does not show.
    pub(super) budget: Option<String>,
    lines: Vec<(&'static str, usize)>,
}

impl Layer {
    /// Beside the pool settings, the table may have `options`, and keys of its `own` that the caller reads.
    pub(super) fn read(
        entries: &[Entry<'_>],
        heading: &str,
        options: &[&'static str],
        own: &[&str],
    ) -> Result<Self, Fault> {
        let (mut settings, mut lines) = (Settings::new(), Vec::new());
        for entry in entries {
            if let Some((key, set)) = SETTERS.iter().find(|(key, _)| *key == entry.key) {
                settings = set(settings, entry)?;
                lines.push((*key, entry.line));
            } else if let Some(key) = options.iter().find(|key| **key == entry.key) {
                settings = settings.option(*key, entry.option()?);
                lines.push((*key, entry.line));
            } else if !own.contains(&entry.key) {
                let known = [own, &Vec::from_iter(pool_keys()), options].concat();
                return Err(unknown_key(
                    entry.key,
                    entry.line,
                    &format!("in {heading}"),
                    &known,
                ));
            }
        }
        let joined = entries.iter().find(|entry| entry.key == "budget");
        let budget = joined.map(budget).transpose()?.flatten().map(str::to_owned);
        Ok(Self {
            settings,
            budget,
            lines,
        })
    }

    /// The line on which this layer sets `key`.
    pub(super) fn line(&self, key: &str) -> Option<usize> {
        (self.lines.iter()).find_map(|(set, line)| (*set == key).then_some(*line))
    }
}

pub(super) fn pool_keys() -> impl Iterator<Item = &'static str> {
    SETTERS.iter().map(|(key, _)| *key)
}
