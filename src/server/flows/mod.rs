//! The flows of the settings file. No batch is open while a flow's resource changes, since one that
//! was read from one server must not be acknowledged at another.

mod history;
mod supervisor;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub(super) use self::history::{Failure, Shown};
use self::history::{History, Now};
use self::supervisor::{Supervisor, broker_for, names_of};
use super::Options;
use crate::flow::{FindStored, Flow, State, publish_state};
use crate::registry::core::{Core, Fault, Outcome, Principal};
use crate::registry::store::AuditEntry;
use crate::{Broker, Result};

pub(super) struct Flows {
    core: Arc<Core>,
    data: PathBuf,
    work: TaskTracker,
    stop: CancellationToken,
    /// Held through a change, so that a flow has ended before its successor starts.
    tasks: tokio::sync::Mutex<Tasks>,
    histories: Mutex<BTreeMap<String, Arc<Mutex<History>>>>,
    paused: Mutex<BTreeSet<String>>,
}

type Tasks = BTreeMap<String, Task>;

struct Task {
    /// Whether it runs the flow, and not only a replay.
    goes_on: bool,
    stop: CancellationToken,
    handle: JoinHandle<()>,
}

/// The flows whose tasks were stopped, each with its [`Task::goes_on`].
type Halted = BTreeMap<String, bool>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Command {
    Pause,
    Restart,
    Replay,
}

fn read(options: &Options, stored: FindStored<'_>) -> Result<Vec<Flow>> {
    Flow::all_with(
        &options.reader.read_or_empty(options.file.as_deref())?,
        stored,
    )
}

/// For the start, which a stored resource that was deleted must not prevent. Its flows wait for it.
pub(super) fn read_first(options: &Options) -> Result<Vec<Flow>> {
    let has_store = crate::registry::store::exists(&options.data);
    read(options, &|_, _| has_store.then_some(Ok(())))
}

impl Flows {
    pub(super) async fn new(core: Arc<Core>, data: PathBuf, work: TaskTracker) -> Result<Self> {
        let paused = core.store.read(|connection| {
            let mut select = connection.prepare("select name from paused_flow")?;
            Ok(select
                .query_map([], |row| row.get(0))?
                .collect::<Result<_, _>>()?)
        });
        Ok(Self {
            paused: Mutex::new(paused.await?),
            core,
            data,
            work,
            stop: CancellationToken::new(),
            tasks: Default::default(),
            histories: Mutex::default(),
        })
    }

    /// The flows of the file as it is now. One that names an unknown resource is refused, unless that
    /// name was in use already, and not as one of the file's.
    pub(super) async fn read_again(&self, options: &Options) -> Result<Vec<Flow>> {
        let (directory, present) = (self.core.directory().await?, self.flows());
        read(options, &|name, owners| match self.core.get(name) {
            Some(entry) if entry.listing().read_only => None,
            _ if present.iter().any(|flow| flow.resources().contains(&name)) => Some(Ok(())),
            _ => Some(self.core.find(&directory, name, owners)?.map(drop)),
        })
    }

    fn flows(&self) -> Vec<Flow> {
        self.histories
            .lock()
            .values()
            .map(|one| one.lock().flow.clone())
            .collect()
    }

    fn history(&self, name: &str) -> Outcome<Arc<Mutex<History>>> {
        let unknown = || Fault::Unknown("no flow has this name; /v1/flows lists them".into());
        self.histories.lock().get(name).cloned().ok_or_else(unknown)
    }

    /// Runs `wanted` in place of the present flows, after `change`.
    pub(super) async fn replace(
        &self,
        wanted: impl Future<Output = Result<Vec<Flow>>>,
        change: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        let mut tasks = self.tasks.lock().await;
        let wanted = wanted.await?;
        let halted = halt(&mut tasks, |_| true).await;
        if let Err(error) = change.await {
            self.resume(&mut tasks, halted);
            return Err(error);
        }
        let is_gone = |name: &String, _: &mut _| wanted.iter().all(|one| one.name() != name);
        for (name, _) in self.histories.lock().extract_if(.., is_gone) {
            publish_state(&name, None);
        }
        for flow in wanted {
            let (name, is_paused) = (
                flow.name().to_owned(),
                self.paused.lock().contains(flow.name()),
            );
            let new = || Arc::new(Mutex::new(History::new(flow.clone(), is_paused)));
            let history = self
                .histories
                .lock()
                .entry(name.clone())
                .or_insert_with(new)
                .clone();
            let goes_on = {
                let mut history = history.lock();
                let has_read_once = history.flow == flow && history.has_read_once();
                history.flow = flow;
                !has_read_once && !is_paused
            };
            self.resume(&mut tasks, [(name, goes_on)].into());
        }
        Ok(())
    }

    /// Takes over from a predecessor which of the flows have been read once. Call it before the first
    /// [`replace`](Self::replace).
    pub(super) fn inherit(&self, flows: &[Flow], finished: &[String]) {
        for flow in flows
            .iter()
            .filter(|flow| finished.iter().any(|name| name == flow.name()))
        {
            let mut history = History::new(flow.clone(), self.paused.lock().contains(flow.name()));
            (history.now, history.has_finished) = (
                Now::Between(State::Finished, None, Default::default()),
                true,
            );
            self.histories
                .lock()
                .insert(flow.name().to_owned(), Arc::new(history.into()));
        }
    }

    /// Those that have been read once, unless the file has changed them since.
    pub(super) async fn finished(&self, options: &Options) -> Vec<String> {
        let (now, histories) = (self.read_again(options).await, self.histories.lock());
        let is_done = |one: &History| {
            one.has_read_once() && now.as_ref().map_or(true, |now| now.contains(&one.flow))
        };
        histories
            .iter()
            .filter(|(_, one)| is_done(&one.lock()))
            .map(|(name, _)| name.clone())
            .collect()
    }

    /// Refuses to stop one of these flows if it would then repeat its records.
    pub(super) fn check_stoppable(&self, is_concerned: impl Fn(&str) -> bool) -> Outcome<()> {
        match self
            .histories
            .lock()
            .iter()
            .find(|(name, one)| is_concerned(name) && one.lock().is_amid_a_get())
        {
            Some((name, _)) => Err(Fault::Conflict(format!(
                "the flow `{name}` is amid a get that it would have to repeat; let it finish, or pause it"
            ))),
            None => Ok(()),
        }
    }

    /// The flows that use the resources of these names.
    async fn users_of(&self, names: &[String]) -> Result<BTreeSet<String>> {
        if names.is_empty() || self.histories.lock().is_empty() {
            return Ok(BTreeSet::new());
        }
        let directory = self.core.directory().await?;
        let uses = |flow: &Flow| {
            let mut found = (flow.resources().into_iter())
                .filter_map(|name| self.core.find(&directory, name, &flow.owners)?.ok());
            found.any(|name| names.contains(&name))
        };
        Ok(self
            .flows()
            .into_iter()
            .filter(uses)
            .map(|flow| flow.name().to_owned())
            .collect())
    }

    /// Makes a change to the resources of these names while the flows that use them stand still.
    /// Afterwards, each flow has the resources that its names then mean.
    pub(super) async fn around<T>(
        &self,
        names: &[String],
        change: impl Future<Output = Outcome<T>>,
    ) -> Outcome<T> {
        let concerned = self.users_of(names).await?;
        self.check_stoppable(|name| concerned.contains(name))?;
        let outcome = self.between_batches(&concerned, change).await;
        let mut moved = BTreeSet::new();
        for flow in self.flows() {
            let had = self
                .history(flow.name())
                .ok()
                .and_then(|one| one.lock().names.clone());
            if had.is_some() && had != names_of(&self.core, &flow, false).await.ok() {
                moved.insert(flow.name().to_owned());
            }
        }
        self.between_batches(&moved, async {}).await;
        outcome
    }

    /// Has the flows that use a resource wait out its suspension without a batch, which would hold up a swap.
    pub(super) async fn suspend<T>(
        &self,
        name: String,
        suspend: impl Future<Output = Outcome<T>>,
    ) -> Outcome<T> {
        let mut concerned = self.users_of(&[name]).await?;
        concerned.retain(|flow| self.check_stoppable(|name| name == flow).is_ok());
        self.between_batches(&concerned, suspend).await
    }

    async fn between_batches<T>(
        &self,
        flows: &BTreeSet<String>,
        change: impl Future<Output = T>,
    ) -> T {
        match flows.is_empty() {
            true => change.await,
            false => self.while_halted(|name| flows.contains(name), change).await,
        }
    }

    pub(super) async fn while_halted<T>(
        &self,
        is_concerned: impl Fn(&str) -> bool,
        change: impl Future<Output = T>,
    ) -> T {
        let mut tasks = self.tasks.lock().await;
        let halted = halt(&mut tasks, is_concerned).await;
        let outcome = change.await;
        self.resume(&mut tasks, halted);
        outcome
    }

    pub(super) async fn command(
        &self,
        who: &Principal,
        name: &str,
        command: Command,
    ) -> Outcome<Shown> {
        let (mut tasks, history) = (self.tasks.lock().await, self.history(name)?);
        let (action, statement) = match command {
            Command::Pause => (
                "pause flow",
                Some("insert or ignore into paused_flow values (?)"),
            ),
            Command::Restart => (
                "restart flow",
                Some("delete from paused_flow where name = ?"),
            ),
            Command::Replay if history.lock().is_replaying() => return Ok(history.lock().show()),
            Command::Replay => (
                "replay flow",
                check_failure_store(&history.lock().flow).map(|()| None)?,
            ),
        };
        self.check_stoppable(|other| other == name && command == Command::Replay)?;
        let subject = name.to_owned();
        let write = move |connection: &rusqlite::Connection| {
            Ok(statement
                .map(|one| connection.execute(one, [subject]))
                .transpose()?)
        };
        self.core
            .store
            .write(AuditEntry::new(who, action, name), write)
            .await?;
        let was_running = halt(&mut tasks, |other| other == name).await.get(name) == Some(&true);
        match command {
            Command::Pause => {
                self.paused.lock().insert(name.to_owned());
                let mut history = history.lock();
                history.is_paused = true;
                if history.is_replaying() {
                    history.replay = None;
                }
            }
            Command::Restart => {
                self.paused.lock().remove(name);
                history.lock().is_paused = false;
            }
            Command::Replay => history.lock().replay = Some(Now::waiting(None)),
        }
        let goes_on = command == Command::Restart || (command == Command::Replay && was_running);
        self.resume(&mut tasks, [(name.to_owned(), goes_on)].into());
        Ok(history.lock().show())
    }

    /// A flow that has one, and a broker on which its names work.
    pub(super) async fn with_failure_store(&self, name: &str) -> Outcome<(Flow, Broker)> {
        let flow = self.history(name)?.lock().flow.clone().data(&self.data);
        check_failure_store(&flow)?;
        let names = names_of(&self.core, &flow, true).await?;
        let broker = broker_for(&self.core, &flow, &names);
        Ok((flow, broker))
    }

    fn resume(&self, tasks: &mut Tasks, halted: Halted) {
        for (name, goes_on) in halted {
            let Ok(history) = self.history(&name) else {
                continue;
            };
            if goes_on {
                let mut history = history.lock();
                (history.now, history.has_finished) = (Now::waiting(None), false);
            }
            let (stop, mut flow) = (
                self.stop.child_token(),
                history.lock().flow.clone().data(&self.data),
            );
            flow.is_served = true;
            let supervisor = Supervisor {
                flow,
                core: self.core.clone(),
                history,
                stop: stop.clone(),
            };
            let handle = self.work.spawn(supervisor.run(goes_on));
            tasks.insert(
                name,
                Task {
                    goes_on,
                    stop,
                    handle,
                },
            );
        }
    }

    /// Has each finish its batch. They count as the server's work until they have.
    pub(super) fn stop(&self) {
        self.stop.cancel();
    }

    pub(super) fn list(&self) -> Vec<Shown> {
        self.histories
            .lock()
            .values()
            .map(|one| one.lock().show())
            .collect()
    }
}

fn check_failure_store(flow: &Flow) -> Outcome<()> {
    match flow.keeps_failures() {
        true => Ok(()),
        false => Err(Fault::Conflict(format!(
            "`{}` has no `failed`",
            flow.name()
        ))),
    }
}

/// Waits until these flows have finished their batches.
async fn halt(tasks: &mut Tasks, is_concerned: impl Fn(&str) -> bool) -> Halted {
    let concerned = tasks.extract_if(.., |name, _| is_concerned(name));
    let live = concerned
        .filter(|(_, task)| !task.handle.is_finished())
        .map(|(name, task)| {
            task.stop.cancel();
            ((name, task.goes_on), task.handle)
        });
    let (halted, handles): (_, Vec<_>) = live.unzip();
    join_all(handles).await;
    halted
}
