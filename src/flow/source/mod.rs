//! The sources, each with its own way of keeping its checkpoint.

mod feed;
mod folder;
mod inbox;
mod key;
mod plain;
mod progress;
mod queue;
mod table;

use async_trait::async_trait;
use tokio::time::Instant;

pub(super) use self::inbox::{is_same_folder, split_pattern};
use super::batch::Batch;
use super::checkpoint::{Access, Checkpoint};
use super::plan::Plan;
use super::{Failed, Flow, Source, scope_of, wrong};
use crate::adapter::{Description, Model};
use crate::{Broker, Error, ErrorKind, Record, Reply, Request, Result, Scope, TransactionLevel};

/// An open source. After a fetch that fails, the next call is `give_back`.
#[async_trait]
pub(super) trait OpenSource: Send {
    /// Adds to the batch.
    async fn fetch(&mut self, batch: &mut Batch<'_>) -> Result<Remaining>;

    /// What it has newly found that it cannot read, and keeps.
    fn take_unreadable(&mut self) -> Vec<Failed> {
        Vec::new()
    }

    /// Names all that it keeps for that reason.
    fn left_unread(&self) -> Option<Error> {
        None
    }

    /// That of a source which is read by position. After `give_back`, the next fetch must go by it
    /// alone, since the flow may have replaced its values.
    fn checkpoint(&mut self) -> Option<&mut Checkpoint> {
        None
    }

    /// Whether its checkpoint says that something is delivered which it still has.
    fn has_place(&self) -> Result<bool> {
        Ok(false)
    }

    /// Takes over the place that the flow had under its previous settings.
    async fn go_on(&mut self) -> Result<()> {
        Ok(())
    }

    /// [Stages](Checkpoint::stage) where the batch ends, before it is delivered.
    fn stage(&mut self) -> Result<()> {
        Ok(())
    }

    /// Makes sure that what was fetched does not come again. What was staged holds by then.
    async fn acknowledge(&mut self) -> Result<()>;

    async fn identity(&mut self) -> Result<Identity> {
        Ok(Identity::None)
    }

    /// Whether its [`Identity::None`] may change once it has given something.
    fn may_have_ids(&self) -> bool {
        false
    }

    /// Whether no other process can have been given what was fetched.
    async fn is_held(&mut self) -> bool {
        true
    }

    /// Whether [`Remaining::Empty`] means that nobody holds anything of it either.
    fn empties_for_all(&self) -> bool {
        false
    }

    /// Makes sure that what was fetched comes again.
    async fn give_back(&mut self);

    /// Frees what must not be held through a long outage. The batch can still be acknowledged.
    async fn loosen(&mut self) {}

    /// Whether each poll gives all its records again.
    fn repeats(&self) -> bool {
        false
    }

    /// Whether a new run would begin past what was just acknowledged.
    fn has_moved_on(&self) -> bool {
        true
    }

    /// Whether it keeps a connection from a fetch until the acknowledgement.
    fn holds_connection(&self) -> bool {
        true
    }
}

/// Which source it is, among all that flows of one name may read into one table.
pub(super) enum Identity {
    /// Its records have no ids that stay the same when they come again.
    None,
    /// Only the flow's machine and data folder tell.
    Local,
    /// Every process that reads it gives this.
    Shared(String),
}

/// What a source says after a fetch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Remaining {
    /// There may be more.
    More,
    /// There is no more for now.
    Empty,
    /// The batch ends here, as a file does, and must be acknowledged even if it is empty.
    Closed,
    /// There may be more at this time.
    NotBefore(Instant),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    /// `streams` says whether a large file may pass unseen.
    Deliver { streams: bool },
    /// Nothing may change, whatever is acknowledged.
    Preview,
}

/// What each source begins with.
struct Base {
    broker: Broker,
    flow: String,
    from: Source,
    purpose: Purpose,
    type_name: &'static str,
}

impl Base {
    fn scope(&self) -> Scope {
        scope_of(&self.broker, &self.flow)
    }

    /// Refuses the settings that this kind of source, called `it`, would pass over.
    fn takes_only(&self, it: &str, allowed: &[&str]) -> Result<()> {
        let from = &self.from;
        let given = [
            ("args", !from.args.is_empty()),
            ("meta", !from.meta.is_empty()),
            ("after", from.after.is_some()),
            ("settle", from.settle.is_some()),
            ("cursor", !from.cursor.is_empty()),
            ("window", from.window.is_some()),
            ("key", !from.key.is_empty()),
            ("group", from.group.is_some()),
            ("consumer", from.consumer.is_some()),
            ("id", from.id.is_some()),
        ];
        match (given.iter()).find(|(key, is_given)| *is_given && !allowed.contains(key)) {
            Some((key, _)) => Err(wrong(format!("`from` is {it}, which takes no `{key}`"))),
            None => Ok(()),
        }
    }
}

pub(super) async fn open(
    flow: &Flow,
    plan: &Plan,
    broker: &Broker,
    purpose: Purpose,
) -> Result<Box<dyn OpenSource>> {
    let from = &plan.from;
    let Description {
        model,
        name: type_name,
        ..
    } = broker.describe(&from.resource).await?;
    if from.after.is_some() && matches!(model, Model::Files(_) | Model::Tables(_))
        || model.get_consumes()
    {
        need_transactions(broker, from).await?;
    }
    // A replay has a checkpoint of its own, so that it can run beside its flow.
    let name = flow.name.clone() + if flow.is_replay { "+replay" } else { "" };
    let access = match (&flow.data, purpose) {
        (None, _) => Access::None,
        (Some(data), Purpose::Preview) => Access::Read(Access::path(data, &name)),
        (Some(data), Purpose::Deliver { .. }) => Access::Write(Access::path(data, &name)),
    };
    let base = Base {
        broker: broker.clone(),
        flow: flow.name.clone(),
        from: from.clone(),
        purpose,
        type_name,
    };
    let mut source: Box<dyn OpenSource> = match model {
        Model::Files(storage) => {
            Box::new(folder::Folder::open(base, storage, &access, flow.is_replay).await?)
        }
        Model::Messages(_) => Box::new(queue::Queue::open(base)?),
        Model::Tables(dialect) if from.after.is_some() || !from.cursor.is_empty() => {
            table::open(base, dialect, &access).await?
        }
        Model::Keys(commands) if from.args.is_empty() && !from.what.trim().contains(' ') => {
            Box::new(key::Key::open(base, commands, &access)?)
        }
        Model::Tables(_) if !from.what.trim().contains(char::is_whitespace) => {
            return Err(wrong(
                r#"`from` is a table, so it needs `cursor`, or `after = "delete"` for an outbox"#,
            ));
        }
        Model::Tables(dialect) if dialect.reads_block_writes && plan.writes_to_source() => {
            return Err(wrong(
                "a query that is still being read keeps its database from writing; give `from` a `cursor`",
            ));
        }
        _ => {
            check_plain_get(&base, model).await?;
            Box::new(plain::Plain::open(base)?)
        }
    };
    if source.holds_connection() && plan.writes_to_source() && has_one_connection(broker, from) {
        return Err(wrong(format!(
            "`{}` needs a `max` of at least 2, since the flow holds one connection to read while \
             it writes with another",
            from.resource
        )));
    }
    if let Some(checkpoint) = source.checkpoint().filter(|_| flow.starts_over) {
        checkpoint.retain(|_| false).await?;
    } else if flow.goes_on {
        source.go_on().await?;
    }
    Ok(source)
}

/// Outside a transaction, a get would consume what is not delivered yet.
async fn need_transactions(broker: &Broker, from: &Source) -> Result<()> {
    match broker.transaction_level(&from.resource).await? {
        TransactionLevel::None => Err(wrong(format!(
            "`{}` cannot hold what is read until it is delivered, since it has no transactions; \
             if its type has them, set its `transactions` to true",
            from.resource
        ))),
        _ => Ok(()),
    }
}

/// Refuses a get that takes away what it reads, unless a transaction holds that for a delivery.
async fn check_plain_get(base: &Base, model: Model) -> Result<()> {
    let Base { broker, from, .. } = base;
    let request = Request::new(from.what.clone()).args(&from.args);
    let request = (from.meta.iter()).fold(request, |all, (name, value)| all.meta(name, value));
    if !broker.consumes(&from.resource, request).await? {
        // Nothing but a rollback takes back what a function does.
        let may_call = matches!(model, Model::Tables(_)) && from.what.contains('(');
        return match may_call && base.purpose == Purpose::Preview {
            true => need_transactions(broker, from).await,
            false => Ok(()),
        };
    }
    match (model, base.purpose) {
        (Model::Keys(_), _) => Err(wrong(
            "this command may take away what it reads, which a failure would then lose; give \
             `from` the name of a list or a stream, or a command that only reads",
        )),
        (_, Purpose::Preview) => Err(Error::new(
            ErrorKind::Unsupported,
            "a dry run does not send a get that may take away what it reads",
        )),
        (_, Purpose::Deliver { .. }) => need_transactions(broker, from).await,
    }
}

fn has_one_connection(broker: &Broker, from: &Source) -> bool {
    let mut pools = broker.stats().types.into_iter().flat_map(|one| one.pools);
    pools.any(|pool| pool.name == from.resource && pool.max == 1)
}

/// The first records of a reply.
struct FirstRecords {
    records: Vec<Record>,
    /// Whether the reply may have more. There are then at least two.
    is_cut: bool,
}

/// Reads records until they take more than `ceiling` bytes. A source asks for a number of them,
/// and learns their size only as they come.
async fn gather(reply: &mut Reply, ceiling: usize) -> Result<FirstRecords> {
    let (mut records, mut size, mut is_cut) = (Vec::new(), 0, false);
    while !is_cut && let Some(item) = reply.next().await {
        let record = item?.into_record()?;
        size += record.size();
        records.push(record);
        is_cut = size > ceiling && records.len() > 1;
    }
    Ok(FirstRecords { records, is_cut })
}

/// Rolls a source's scope back. If that is not confirmed its connection is closed, which gives
/// everything back too.
async fn release(scope: &mut Option<Scope>) {
    if let Some(scope) = scope.take() {
        let _ = scope.rollback().await;
    }
}

fn need_data_folder(access: &Access, setting: &str) -> Result<()> {
    match access {
        Access::None => Err(wrong(format!(
            "{setting} needs a folder to keep its checkpoint in; give the flow one with `Flow::data`"
        ))),
        Access::Read(_) | Access::Write(_) => Ok(()),
    }
}
