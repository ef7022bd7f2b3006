//! What a flow is to do.

use std::path::PathBuf;
use std::time::Duration;

use super::{
    Destination, FindStored, Parcel, Running, Source, Status, Step, about, settings, worker, wrong,
};
use crate::config::Config;
use crate::names::{NAME_RULE, is_name};
use crate::{Broker, Result};

const LARGEST_BATCH: usize = 1_000_000;
const LARGEST_BATCH_BYTES: usize = 1 << 30;
const LONGEST: Duration = Duration::from_secs(366 * 86_400);

/// A flow's settings. It does nothing until it is [started](Self::start).
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Flow {
    pub(super) name: String,
    pub(super) from: Source,
    pub(super) through: Option<Destination>,
    pub(super) to: Destination,
    pub(super) failed: Option<Destination>,
    pub(super) batch: Option<usize>,
    pub(super) batch_bytes: usize,
    pub(super) batch_time: Duration,
    pub(super) attempts: u32,
    pub(super) outage_timeout: Option<Duration>,
    pub(super) exit_if_empty: Option<bool>,
    /// Whether it runs under a server, and so polls by default.
    pub(crate) is_served: bool,
    pub(super) wait: Duration,
    pub(super) has_own_wait: bool,
    pub(super) max_empty_polls: u64,
    pub(super) quiet_after: u64,
    pub(super) data: Option<PathBuf>,
    pub(super) is_replay: bool,
    pub(super) overwrites: bool,
    /// Unset, it is wherever the source and the destination allow it.
    pub(super) exactly_once: Option<bool>,
    pub(super) starts_over: bool,
    pub(super) goes_on: bool,
    /// The users, beside admins, whose stored resources it may use.
    pub(crate) owners: Vec<String>,
    /// Whether a replay gives the entries themselves, and not their parcels.
    pub(super) lists_failures: bool,
}

impl Flow {
    /// A flow with the default settings.
    pub fn new(name: impl Into<String>, from: Source, to: Destination) -> Self {
        Self {
            name: name.into(),
            from,
            through: None,
            to,
            failed: None,
            batch: None,
            batch_bytes: 8 << 20,
            batch_time: Duration::from_millis(100),
            attempts: 5,
            outage_timeout: None,
            exit_if_empty: None,
            is_served: false,
            has_own_wait: false,
            wait: Duration::from_secs(1),
            max_empty_polls: 0,
            quiet_after: 0,
            data: None,
            is_replay: false,
            overwrites: false,
            exactly_once: None,
            starts_over: false,
            goes_on: false,
            owners: Vec::new(),
            lists_failures: false,
        }
    }

    /// Each `[flows.NAME]` of a settings file, in its order.
    ///
    /// # Errors
    ///
    /// [`Settings`](crate::ErrorKind::Settings), with the file and the line.
    pub fn all(config: &Config) -> Result<Vec<Self>> {
        Self::all_with(config, &|_, _| None)
    }

    /// The same for flows that may also name the resources of a store.
    pub(crate) fn all_with(config: &Config, stored: FindStored<'_>) -> Result<Vec<Self>> {
        config.read_flows(|table| settings::read(table, config, stored))
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The names of the resources that it uses, each once, the source's first.
    pub fn resources(&self) -> Vec<&str> {
        let mut names = vec![self.from.resource.as_str()];
        for end in self.through.iter().chain([&self.to]).chain(&self.failed) {
            if !names.contains(&end.resource.as_str()) {
                names.push(&end.resource);
            }
        }
        names
    }

    /// Whether a replay needs this one of its resources.
    pub(crate) fn replay_uses(&self, name: &str) -> bool {
        (self.through.iter().chain([&self.to]).chain(&self.failed)).any(|end| end.resource == name)
    }

    /// Whether it has a failure store.
    pub(crate) fn keeps_failures(&self) -> bool {
        self.failed.is_some()
    }

    /// Whether `other` reads where this flow delivers, as far as their settings show.
    pub(crate) fn feeds(&self, other: &Self) -> bool {
        let (to, from) = (&self.to, &other.from);
        let words = |what: &str| {
            let words = what.split(|c: char| c.is_whitespace() || "/;".contains(c));
            Vec::from_iter(words.filter(|word| !word.is_empty()).map(str::to_owned))
        };
        let (written, read) = (words(&to.what), words(&from.what));
        // An exchange's queues are known only to its server.
        to.resource == from.resource
            && (!to.args.is_empty() || written.iter().any(|word| read.contains(word)))
    }

    /// Whether it ends when its source is empty.
    pub(crate) fn exits_if_empty(&self) -> bool {
        let by_default = self.max_empty_polls == 0 && !self.is_served;
        self.exit_if_empty.unwrap_or(by_default) || self.is_replay
    }

    /// Whether its user has said anything about polling.
    pub(crate) fn asks_for_polls(&self) -> bool {
        self.exit_if_empty.is_some() || self.has_own_wait || self.max_empty_polls > 0
    }

    /// Sends each parcel to a service after the step, and goes on with the reply.
    pub fn through(mut self, service: Destination) -> Self {
        self.through = Some(service);
        self
    }

    /// Where a refused record goes, with the reason and its origin. Without one it stops the flow.
    pub fn failed(mut self, store: Destination) -> Self {
        self.failed = Some(store);
        self
    }

    /// Closes a batch at this many records. Default 5,000, or 100 where each record is a request
    /// of its own.
    pub fn batch(mut self, records: usize) -> Self {
        self.batch = Some(records);
        self
    }

    /// Closes a batch at about this many bytes of memory. Default 8 MiB.
    pub fn batch_bytes(mut self, bytes: usize) -> Self {
        self.batch_bytes = bytes;
        self
    }

    /// Closes a batch this long after its first record. Default 100 ms.
    pub fn batch_time(mut self, time: Duration) -> Self {
        self.batch_time = time;
        self
    }

    /// How often a record may fail without a refusal, at a resource that answers pings, before it
    /// counts as refused; and how often in a row the step may roll a batch back. Default 5.
    pub fn attempts(mut self, attempts: u32) -> Self {
        self.attempts = attempts;
        self
    }

    /// Stops the flow when an outage lasts this long. By default it waits for ever.
    pub fn outage_timeout(mut self, time: Duration) -> Self {
        self.outage_timeout = Some(time);
        self
    }

    /// Whether the flow ends when its source is empty, or polls it. By default it ends, unless it
    /// has a [`max_empty_polls`](Self::max_empty_polls).
    pub fn exit_if_empty(mut self, exit: bool) -> Self {
        self.exit_if_empty = Some(exit);
        self
    }

    /// The time between polls of an empty source. Default 1 s.
    pub fn wait(mut self, time: Duration) -> Self {
        (self.wait, self.has_own_wait) = (time, true);
        self
    }

    /// Ends the flow after this many empty polls in a row. Default 0, which is never.
    pub fn max_empty_polls(mut self, polls: u64) -> Self {
        self.max_empty_polls = polls;
        self
    }

    /// Calls [`Step::quiet`] after every so many empty polls in a row. Default 0, which is never.
    pub fn quiet_after(mut self, polls: u64) -> Self {
        self.quiet_after = polls;
        self
    }

    /// The folder under which the flow keeps its checkpoint: a cursor, the files that it has kept, and
    /// how far it is in a file. A cursor and [`After::Keep`](super::After::Keep) need one.
    pub fn data(mut self, folder: impl Into<PathBuf>) -> Self {
        self.data = Some(folder.into());
        self
    }

    /// By default a flow delivers exactly once wherever its source and its destination allow it.
    /// With `true` it refuses to start elsewhere. With `false` it may repeat a batch after a crash,
    /// and keeps nothing at its destination.
    pub fn exactly_once(mut self, exactly: bool) -> Self {
        self.exactly_once = Some(exactly);
        self
    }

    /// Makes it forget its checkpoint when it starts, and so read all that its source has.
    pub fn start_over(mut self) -> Self {
        self.starts_over = true;
        self
    }

    /// Makes it keep its place although its cursor's query or its destination has been changed.
    pub fn go_on(mut self) -> Self {
        self.goes_on = true;
        self
    }

    /// For a further run, which goes on from where the last has come.
    pub(crate) fn resumed(mut self) -> Self {
        (self.starts_over, self.goes_on) = (false, false);
        self
    }

    /// Makes it read its own failure store in place of its source. Each record goes on from where
    /// it failed, and leaves the store once it is delivered. In a table with a key, one that a newer
    /// record has superseded is dropped, and one whose row may be newer stays in the store.
    pub fn replay(mut self) -> Self {
        self.is_replay = true;
        self
    }

    /// Makes a [replay](Self::replay) write the entries whose rows may be newer, too.
    pub fn overwrite(mut self) -> Self {
        self.overwrites = true;
        self
    }

    /// Starts it on a task of its own. `()` is the step that passes everything on.
    ///
    /// # Panics
    ///
    /// Outside a Tokio runtime.
    pub fn start(self, broker: &Broker, step: impl Step) -> Running {
        Running::start(self, broker.clone(), step)
    }

    /// Runs it without a step until it ends. Dropping the future stops it after its batch.
    ///
    /// # Errors
    ///
    /// As for [`Running::wait`].
    pub async fn run(self, broker: &Broker) -> Result<Status> {
        self.start(broker, ()).wait().await
    }

    /// Up to `most` of the parcels that it would take next, or why one cannot be read. Nothing is
    /// put, sent through or acknowledged. Without `through`, they have the destination's fields.
    ///
    /// # Errors
    ///
    /// The settings are wrong, or the source cannot be read.
    pub(crate) async fn preview(
        &self,
        broker: &Broker,
        most: usize,
    ) -> Result<Vec<Result<Parcel>>> {
        (worker::preview(self, broker, most).await).map_err(|error| about(&self.name, error))
    }

    /// Checks what needs no resource. The error gives the key at fault, and what it must be.
    pub(super) fn check(&self) -> Result<(), (&'static str, String)> {
        let must = |holds: bool, key: &'static str, be: &str| match holds {
            true => Ok(()),
            false => Err((key, format!("`{key}` must be {be}"))),
        };
        // A name becomes that of a file, and a URL in a resource's place would show in errors.
        if !is_name(&self.name) || !self.resources().into_iter().all(is_name) {
            let rule = format!("the names of a flow and of its resources must be {NAME_RULE}");
            return Err(("", rule));
        }
        let fits = self
            .batch
            .is_none_or(|most| (1..=LARGEST_BATCH).contains(&most));
        must(fits, "batch", "1 to 1000000")?;
        let fits = (1..=LARGEST_BATCH_BYTES).contains(&self.batch_bytes);
        must(fits, "batch_bytes", "1 to 1073741824 (1 GiB)")?;
        must(self.batch_time <= LONGEST, "batch_time", "at most a year")?;
        let fits = self.from.settle.is_none_or(|time| time <= LONGEST);
        must(fits, "from", "given a `settle` of at most a year")?;
        must(self.attempts > 0, "attempts", "at least 1")?;
        let fits = !self.wait.is_zero() && self.wait <= LONGEST;
        must(fits, "wait", "above zero, and at most a year")?;
        must(
            self.max_empty_polls == 0 || self.quiet_after < self.max_empty_polls,
            "quiet_after",
            "below `max_empty_polls`, or the flow would end before it is ever quiet",
        )
    }

    pub(super) fn checked(&self) -> Result<()> {
        self.check().map_err(|(_, message)| wrong(message))
    }
}
