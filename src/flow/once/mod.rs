//! Delivery into SQL tables exactly once: what is delivered is noted in the batch's own transaction.
//!
//! The note is the source's [checkpoint](Checkpoint) where one commit delivers the whole batch.
//! Otherwise, and for a source without a position, it is the records' [ids](delivered).
//!
//! Each transaction begins by swapping the row [`HEAD`]. That waits for any other that is under way,
//! even one of a process that has died, and shows whether one has committed unseen.

mod delivered;
mod table;

use std::collections::HashMap;
use std::fmt::Write;

use self::delivered::{CLOSED, DeliveredIds, OPEN};
use self::table::Table;
use super::checkpoint::{Change, Checkpoint, Original};
use super::id::Id;
use super::plan::Plan;
use super::source::{Identity, OpenSource};
use super::waits::may_pass;
use super::{Flow, scope_of, wrong};
use crate::adapter::{Dialect, Model};
use crate::{Broker, Cause, Error, ErrorKind, Result, Scope};

const FORMAT: &str = "1";

/// Its value is the format, the number of commits, a random mark of the last one, and that of the
/// last one which settled failures.
const HEAD: &str = "head";

/// What the name of a row with one of the checkpoint's values begins with.
const POSITION: char = 'p';

/// What a transaction finds at its beginning.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Found {
    /// The batch is still to be delivered, but for the ids that say otherwise.
    Due,
    /// The last commit, whose reply was lost, delivered the whole batch.
    Delivered,
    /// Another run has gone on, so the batch must be read again.
    Overtaken,
}

/// What a transaction delivers.
#[derive(Clone, Copy)]
pub(super) enum Part<'a> {
    Whole(&'a [Id]),
    Some(&'a [Id]),
}

pub(super) struct ExactlyOnce {
    table: Table,
    /// Whether the source's checkpoint is kept here.
    has_position: bool,
    head: String,
    /// By the names of their rows.
    positions: HashMap<String, String>,
    ids: DeliveredIds,
    /// Whether the next commit settles failures.
    has_stored_failures: bool,
    /// The last transaction that has swapped the head, until it is known to have committed.
    attempt: Attempt,
}

#[derive(Default)]
struct Attempt {
    head: String,
    changes: Vec<Change>,
    moves_position: bool,
}

impl ExactlyOnce {
    /// `None` for a flow that delivers at least once.
    pub(super) async fn open(
        flow: &Flow,
        plan: &Plan,
        broker: &Broker,
        source: &mut dyn OpenSource,
    ) -> Result<Option<Self>> {
        let mut once = None;
        if let (Model::Tables(dialect), None | Some(true)) = (plan.to.model, flow.exactly_once)
            && let Some(key) = key(flow, source).await?
        {
            match Self::attach(flow, plan, broker, source, (dialect, key)).await {
                Ok(Some(attached)) => once = Some(attached),
                Ok(None) => {
                    return Err(wrong(format!(
                        "it has delivered a part of its source to another destination\n  \
                         `tollgate run {} --start-over` brings all of it here, and `--go-on` the rest",
                        flow.name
                    )));
                }
                Err(error) if may_pass(&error) || error.kind() == ErrorKind::Internal => {
                    return Err(error);
                }
                // A repeat is an upsert there.
                Err(_) if !plan.to.end.key.is_empty() && flow.exactly_once.is_none() => {}
                Err(error) if error.cause() == Some(Cause::ReadOnly) => return Err(error),
                Err(error) => {
                    let message = format!(
                        "to deliver exactly once, the flow must read and write the table \
                         `tollgate_checkpoints` in each batch's transaction: {error}\n  or give `to` \
                         a `key`, or allow repeats with `delivery = \"at-least-once\"`"
                    );
                    return Err(Error::new(error.kind(), message).caused_by(error));
                }
            }
        }
        if let Some(checkpoint) = source.checkpoint()
            && !once.as_ref().is_some_and(|once| once.has_position)
        {
            checkpoint.set_original(None).await?;
        }
        Ok(once)
    }

    /// Reads what the destination has, and settles whose checkpoint counts. `None` if only the user can
    /// say whether it has the records that the file calls delivered.
    async fn attach(
        flow: &Flow,
        plan: &Plan,
        broker: &Broker,
        source: &mut dyn OpenSource,
        (dialect, key): (Dialect, Id),
    ) -> Result<Option<Self>> {
        if !plan.to.is_transactional {
            return Err(wrong("its `transactions` is false"));
        }
        let has_place = source.has_place()?;
        let mut checkpoint = source.checkpoint().filter(|_| !flow.is_replay);
        let mut once = Self {
            table: Table::open(broker, &plan.to, dialect, (&flow.name, key)).await?,
            has_position: checkpoint.is_some(),
            head: String::new(),
            positions: HashMap::new(),
            ids: DeliveredIds::new(plan.from.id.is_some() || flow.is_replay),
            has_stored_failures: false,
            attempt: Attempt::default(),
        };
        // Another process may be doing the same. If this has failed for another reason, the next
        // statements do so too.
        let mut scope = scope_of(broker, &flow.name);
        let created = async {
            if !once.table.has(&mut scope, HEAD).await? {
                (once.table.insert(&mut scope, HEAD, &format!("{FORMAT} 0"))).await?;
            }
            scope.commit().await
        };
        let created = created.await;
        let mut scope = scope_of(broker, &flow.name);
        if let Err(error) = once.reload(&mut scope).await {
            return Err(created.err().unwrap_or(error));
        }
        let is_new = once.version()? == 0;
        once.attempt.head = once.next_head()?;
        // This shows that it has the rights which a batch needs.
        once.table.delete(&mut scope, HEAD).await?;
        (once.table.insert(&mut scope, HEAD, &once.attempt.head)).await?;
        let starts_over = flow.starts_over && !flow.is_replay;
        let (table, mut changes) = (Id::of(&flow.to.what), Vec::new());
        if let Some(checkpoint) = &mut checkpoint {
            let has_key = !plan.to.end.key.is_empty();
            if let Some(original) = checkpoint.original()
                && (is_new && has_place && !flow.goes_on)
                && !once.is_beside(&mut scope, original, (key, flow)).await?
            {
                match has_key {
                    true => checkpoint.retain(|_| false).await?,
                    false => return Ok(None),
                }
            }
            // The file counts if the flow has gone on without the table. To delete it starts over,
            // but only where a repeat does no harm.
            let is_ahead = checkpoint.original().is_none()
                && (!checkpoint.values().is_empty() || (has_key && !flow.goes_on));
            let moved = (checkpoint.original()).filter(|one| flow.goes_on && one.table != table);
            // Left behind, its place would be out of date if the change were undone.
            if let Some(old) = moved.filter(|old| old.setting == setting(old.table, flow)) {
                once.table.of(old.key).clear(&mut scope).await?;
            }
            let goes_on =
                flow.goes_on && has_place && (moved.is_some() || once.positions.is_empty());
            if is_new || is_ahead || starts_over || goes_on {
                let mut rows = HashMap::<_, _>::from_iter(
                    (once.positions.keys()).map(|name| (name.clone(), None)),
                );
                let values = checkpoint.values().iter();
                rows.extend(values.map(|(name, value)| position_row(name, Some(value))));
                changes.extend(rows);
            }
        }
        if starts_over {
            once.ids.acknowledge_all();
            changes.extend(once.ids.changes(once.version()? + 1, &[]));
        }
        once.write(&mut scope, changes).await?;
        scope.commit().await?;
        once.committed(None)?;
        if let Some(checkpoint) = checkpoint {
            checkpoint.replace(once.position()?).await?;
            let setting = setting(table, flow);
            checkpoint
                .set_original(Some(Original {
                    key,
                    setting,
                    table,
                }))
                .await?;
        }
        Ok(Some(once))
    }

    /// Whether `original` is of this very destination, and only the data folder has moved.
    async fn is_beside(
        &self,
        scope: &mut Scope,
        original: Original,
        (key, flow): (Id, &Flow),
    ) -> Result<bool> {
        Ok(original.table == Id::of(&flow.to.what)
            && original.key != key
            && self.table.of(original.key).has(scope, HEAD).await?)
    }

    /// Begins a transaction. Unless the batch is due, the scope must be rolled back.
    pub(super) async fn begin(
        &mut self,
        scope: &mut Scope,
        source: &mut dyn OpenSource,
    ) -> Result<Found> {
        let mut next = self.next_head()?;
        if !self.table.swap(scope, HEAD, [&self.head, &next]).await? {
            self.reload(scope).await?;
            let attempt = std::mem::take(&mut self.attempt);
            let checkpoint = source.checkpoint().filter(|_| self.has_position);
            match (self.head == attempt.head, checkpoint) {
                (true, checkpoint) => {
                    self.mark_sent(checkpoint);
                    if attempt.moves_position {
                        return Ok(Found::Delivered);
                    }
                }
                (false, Some(checkpoint)) => {
                    self.ids.forget_acknowledgements();
                    checkpoint.replace(self.position()?).await?;
                    return Ok(Found::Overtaken);
                }
                // Whoever has taken its records since may have delivered them and dropped their ids.
                (false, None) => {
                    if !source.is_held().await {
                        return Ok(Found::Overtaken);
                    }
                }
            }
            next = self.next_head()?;
            self.table.update(scope, HEAD, &next).await?;
        }
        self.attempt = Attempt {
            head: next,
            ..Attempt::default()
        };
        Ok(Found::Due)
    }

    /// Whether a record may be [delivered](Self::has) already, or have the id of another.
    pub(super) fn may_see_repeats(&self) -> bool {
        !self.has_position || !self.ids.is_empty()
    }

    pub(super) fn has(&self, id: Id) -> bool {
        self.ids.contains(id)
    }

    /// Notes what the transaction that has [begun](Self::begin) delivers.
    pub(super) async fn note(
        &mut self,
        scope: &mut Scope,
        source: &mut dyn OpenSource,
        part: Part<'_>,
    ) -> Result<()> {
        let (moves_position, ids) = match part {
            Part::Whole(_) if self.has_position => (true, &[][..]),
            Part::Whole(ids) | Part::Some(ids) => (false, ids),
        };
        let changes = self.changes(source, moves_position, ids)?;
        self.attempt.moves_position = moves_position;
        self.write(scope, changes).await
    }

    fn changes(
        &self,
        source: &mut dyn OpenSource,
        staged: bool,
        ids: &[Id],
    ) -> Result<Vec<Change>> {
        let mut changes = self.ids.changes(self.version()? + 1, ids);
        if let Some(checkpoint) = source.checkpoint().filter(|_| self.has_position) {
            let rows = checkpoint.unsent(staged).into_iter();
            let rows = rows.map(|(name, value)| position_row(name, value));
            changes.extend(rows.filter(|(name, value)| self.positions.get(name) != value.as_ref()));
        }
        Ok(changes)
    }

    async fn write(&mut self, scope: &mut Scope, changes: Vec<Change>) -> Result<()> {
        for (name, value) in &changes {
            match value {
                None => self.table.delete(scope, name).await?,
                Some(value) if self.positions.contains_key(name) => {
                    self.table.update(scope, name, value).await?;
                }
                Some(value) => self.table.insert(scope, name, value).await?,
            }
        }
        self.attempt.changes = changes;
        Ok(())
    }

    /// Hears that the transaction has committed.
    pub(super) fn committed(&mut self, checkpoint: Option<&mut Checkpoint>) -> Result<()> {
        let Attempt { head, changes, .. } = std::mem::take(&mut self.attempt);
        (self.head, self.has_stored_failures) = (head, false);
        self.mark_sent(checkpoint);
        (changes.into_iter()).try_for_each(|(name, value)| self.apply(name, value))
    }

    fn mark_sent(&mut self, checkpoint: Option<&mut Checkpoint>) {
        self.ids.forget_acknowledgements();
        if let Some(checkpoint) = checkpoint {
            checkpoint.mark_sent();
        }
    }

    /// The id of a record's entry in the failure store, or `None` if it has one already. An entry
    /// that a crash repeats has the same id, and is replayed once. That of an equal record which
    /// fails later has another.
    pub(super) fn entry_id(&self, record: Id) -> Option<Id> {
        match self.ids.remembers() {
            true => Some(record),
            false if self.has(record) => None,
            false => Some(record.and(self.settled_mark().unwrap_or_default())),
        }
    }

    /// Notes that these records are in the failure store, so that no later try delivers them too.
    pub(super) async fn settle_failures(
        &mut self,
        scope: Scope,
        source: &mut dyn OpenSource,
        ids: &[Id],
    ) -> Result<Found> {
        if self.ids.remembers() {
            return Ok(Found::Due);
        }
        self.has_stored_failures = true;
        self.commit_alone(scope, source, ids).await
    }

    /// Whether the source's checkpoint says what is acknowledged, and not the source itself.
    pub(super) fn has_position(&self) -> bool {
        self.has_position
    }

    /// Hears that the source will not give these again, or with `None` any that it has given.
    pub(super) fn acknowledged(&mut self, ids: Option<&[Id]>) {
        match ids {
            Some(ids) => self.ids.acknowledge(ids),
            None => self.ids.acknowledge_all(),
        }
    }

    /// Writes what has happened since the last batch's commit, which otherwise goes with the next.
    pub(super) async fn flush(&mut self, scope: Scope, source: &mut dyn OpenSource) -> Result<()> {
        match self.changes(source, false, &[])?.is_empty() {
            true => Ok(()),
            false => self.commit_alone(scope, source, &[]).await.map(drop),
        }
    }

    async fn commit_alone(
        &mut self,
        mut scope: Scope,
        source: &mut dyn OpenSource,
        ids: &[Id],
    ) -> Result<Found> {
        let found = self.begin(&mut scope, source).await?;
        if found != Found::Due {
            let _ = scope.rollback().await;
            return Ok(found);
        }
        let ids = Vec::from_iter(ids.iter().copied().filter(|id| !self.has(*id)));
        self.note(&mut scope, source, Part::Some(&ids)).await?;
        scope.commit().await?;
        self.committed(source.checkpoint())?;
        Ok(found)
    }

    /// Locks the head, and reads the rows as they are now.
    async fn reload(&mut self, scope: &mut Scope) -> Result<()> {
        self.table.lock(scope, HEAD).await?;
        let rows = self.table.read(scope, &self.ids.known_up_to()).await?;
        if !rows.iter().any(|[name, _]| name == HEAD) {
            return Err(wrong("its rows in `tollgate_checkpoints` have gone"));
        }
        self.positions.clear();
        self.ids.clear_open();
        (rows.into_iter()).try_for_each(|[name, value]| self.apply(name, Some(value)))
    }

    fn apply(&mut self, name: String, value: Option<String>) -> Result<()> {
        match value {
            _ if name.starts_with([OPEN, CLOSED]) => {
                (self.ids.apply(&name, value.as_deref())).ok_or_else(|| damaged(&name))?;
            }
            Some(value) if name == HEAD => self.head = value,
            Some(value) => drop(self.positions.insert(name, value)),
            None => drop(self.positions.remove(&name)),
        }
        Ok(())
    }

    fn position(&self) -> Result<HashMap<String, String>> {
        let pair = |(name, row): (&String, &String)| {
            serde_json::from_str::<(String, String)>(row).map_err(|_| damaged(name))
        };
        self.positions.iter().map(pair).collect()
    }

    fn version(&self) -> Result<u64> {
        let mut words = self.head.split(' ');
        match (words.next(), words.next().map(str::parse)) {
            (Some(FORMAT), Some(Ok(version))) => Ok(version),
            _ => Err(damaged(HEAD)),
        }
    }

    fn next_head(&self) -> Result<String> {
        let (version, mark) = (self.version()? + 1, Id::random().to_string());
        let settled = self.settled_mark().filter(|_| !self.has_stored_failures);
        Ok(format!(
            "{FORMAT} {version} {mark} {}",
            settled.unwrap_or(&mark)
        ))
    }

    fn settled_mark(&self) -> Option<&str> {
        self.head.split(' ').nth(3)
    }
}

/// What tells this flow's rows from those of every other flow, also one of the same name elsewhere.
/// `None` if the source cannot recognise what it gives again.
async fn key(flow: &Flow, source: &mut dyn OpenSource) -> Result<Option<Id>> {
    let key = Id::of(&flow.name).and(&flow.to.what);
    // A replay shares these ids, since a sender may have repeated the message that failed.
    if flow.from.id.is_some() {
        return Ok(Some(key.and(&flow.from.resource).and(&flow.from.what)));
    }
    let checkpoint = source.checkpoint();
    if let Some(original) = checkpoint.as_ref().and_then(|one| one.original())
        && original.setting == setting(Id::of(&flow.to.what), flow)
    {
        return Ok(Some(original.key));
    }
    let (unnamed, has_checkpoint) = (key.and([u8::from(flow.is_replay)]), checkpoint.is_some());
    let key = unnamed.and(checkpoint.map_or(&*flow.from.what, |one| one.source()));
    Ok(match source.identity().await? {
        Identity::None => flow.is_replay.then_some(key),
        // It says what is read, however the settings name and spell that.
        Identity::Shared(identity) if has_checkpoint => Some(unnamed.and(identity)),
        Identity::Shared(identity) => Some(key.and(identity)),
        Identity::Local => {
            let host = gethostname::gethostname();
            Some(
                key.and(host.as_encoded_bytes())
                    .and(setting(Id::of(&flow.to.what), flow).to_string()),
            )
        }
    })
}

fn setting(table: Id, flow: &Flow) -> Id {
    let folder = std::path::absolute(flow.data.as_deref().unwrap_or(".".as_ref()));
    table.and(folder.unwrap_or_default().as_os_str().as_encoded_bytes())
}

/// In ASCII, which every database stores as it is.
fn position_row(name: &str, value: Option<impl AsRef<str>>) -> Change {
    let row = value.map(|value| {
        let mut row = String::new();
        for unit in serde_json::json!([name, value.as_ref()])
            .to_string()
            .encode_utf16()
        {
            match u8::try_from(unit) {
                Ok(byte) if byte.is_ascii() => row.push(byte.into()),
                _ => drop(write!(row, "\\u{unit:04x}")),
            }
        }
        row
    });
    (format!("{POSITION}{}", Id::of(name)), row)
}

fn damaged(name: &str) -> Error {
    let message = format!(
        "its row `{name}` in `tollgate_checkpoints` is damaged, or was written by a later Tollgate"
    );
    Error::new(ErrorKind::Internal, message)
}
