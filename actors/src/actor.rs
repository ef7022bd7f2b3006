//! The ractor shell that all four actors run in.
//!
//! What an actor has to do is written in state that outlives it, never only in its mailbox. So
//! after any event it looks at that state and acts on it, and its successor needs no replay.

use std::future::Future;
use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::{Wake, Waker};

use ractor::{Actor, ActorCell, ActorId, ActorProcessingErr, ActorRef, SupervisionEvent};
use tokio::task::{AbortHandle, JoinHandle};
use tokio::time::{Instant, sleep_until};

/// How a child ended if it was neither killed nor panicked.
pub(crate) const STOPPED: &str = "stopped";

#[cfg(test)]
thread_local! {
    /// How often actors have acted on this thread.
    pub(crate) static ACTS: std::cell::Cell<u64> = const { std::cell::Cell::new(0) };
}

/// What one kind of actor does.
pub(crate) trait Role: Send + Sized + 'static {
    type Message: Send + 'static;

    /// Runs while the parent waits. Waking `bell` makes this actor [`act`](Self::act).
    fn start(&mut self, bell: &Waker) -> impl Future<Output = ()> + Send;

    fn receive(&mut self, message: Self::Message) {
        let _ = message;
    }

    /// A child has ended, whether it finished or not. `cause` says how.
    fn child_ended(&mut self, child: ActorId, cause: &str) {
        let _ = (child, cause);
    }

    /// Does whatever is due. It runs at the start and after every event.
    fn act(&mut self, me: &ActorCell) -> impl Future<Output = Next> + Send;
}

/// What an actor does after acting.
pub(crate) enum Next {
    /// Waits for an event, or at most until this time.
    Wait(Option<Instant>),
    Stop,
}

pub(crate) enum Mail<M> {
    Bell,
    Message(M),
}

#[cfg(feature = "ractor-cluster")]
impl<M: Send + 'static> ractor::Message for Mail<M> {}

/// A started actor. The task ends when the actor does.
pub(crate) struct Spawned<R: Role> {
    pub(crate) actor: ActorRef<Mail<R::Message>>,
    pub(crate) task: JoinHandle<()>,
}

/// Starts an actor under `parent`. It fails only when the parent or the runtime is ending.
pub(crate) async fn spawn<R: Role>(role: R, parent: Option<&ActorCell>) -> Option<Spawned<R>> {
    let shell = Shell::<R>(PhantomData);
    let spawned = match parent {
        Some(parent) => Actor::spawn_linked(None, shell, role, parent.clone()).await,
        None => Actor::spawn(None, shell, role).await,
    };
    spawned.ok().map(|(actor, task)| Spawned { actor, task })
}

/// The earliest of some deadlines.
pub(crate) fn earliest(times: impl IntoIterator<Item = Option<Instant>>) -> Option<Instant> {
    times.into_iter().flatten().min()
}

/// Puts at most one message in the mailbox, however often it is rung. That is the mailbox's bound.
struct Bell<M> {
    rung: AtomicBool,
    actor: ActorRef<Mail<M>>,
}

impl<M: Send + 'static> Wake for Bell<M> {
    fn wake(self: Arc<Self>) {
        if !self.rung.swap(true, SeqCst) {
            // If the actor is gone, its successor acts as soon as it starts.
            let _ = self.actor.cast(Mail::Bell);
        }
    }
}

/// An actor's one timer.
struct Alarm {
    at: Instant,
    task: AbortHandle,
}

impl Drop for Alarm {
    fn drop(&mut self) {
        self.task.abort();
    }
}

struct Shell<R>(PhantomData<fn(R)>);

struct State<R: Role> {
    role: R,
    bell: Arc<Bell<R::Message>>,
    alarm: Option<Alarm>,
}

impl<R: Role> State<R> {
    async fn act(&mut self, me: &ActorCell) {
        #[cfg(test)]
        ACTS.set(ACTS.get() + 1);
        match self.role.act(me).await {
            Next::Stop => me.stop(None),
            Next::Wait(None) => self.alarm = None,
            Next::Wait(Some(at)) => {
                let pending = |alarm: &Alarm| alarm.at == at && at > Instant::now();
                if !self.alarm.as_ref().is_some_and(pending) {
                    let bell = self.bell.clone();
                    let task = tokio::spawn(async move {
                        sleep_until(at).await;
                        bell.wake();
                    });
                    let task = task.abort_handle();
                    self.alarm = Some(Alarm { at, task });
                }
            }
        }
    }
}

#[cfg_attr(feature = "ractor-async-trait", ractor::async_trait)]
impl<R: Role> Actor for Shell<R> {
    type Msg = Mail<R::Message>;
    type State = State<R>;
    type Arguments = R;

    async fn pre_start(
        &self,
        actor: ActorRef<Self::Msg>,
        mut role: R,
    ) -> Result<State<R>, ActorProcessingErr> {
        let rung = AtomicBool::new(false);
        let bell = Arc::new(Bell { rung, actor });
        role.start(&bell.clone().into()).await;
        bell.wake_by_ref();
        let alarm = None;
        Ok(State { role, bell, alarm })
    }

    async fn handle(
        &self,
        me: ActorRef<Self::Msg>,
        mail: Self::Msg,
        state: &mut State<R>,
    ) -> Result<(), ActorProcessingErr> {
        match mail {
            Mail::Bell => state.bell.rung.store(false, SeqCst),
            Mail::Message(message) => state.role.receive(message),
        }
        state.act(&me).await;
        Ok(())
    }

    async fn handle_supervisor_evt(
        &self,
        _: ActorRef<Self::Msg>,
        event: SupervisionEvent,
        state: &mut State<R>,
    ) -> Result<(), ActorProcessingErr> {
        let (child, cause) = match event {
            SupervisionEvent::ActorFailed(child, panic) => (child, format!("panicked: {panic}")),
            SupervisionEvent::ActorTerminated(child, Some(_), None) => (child, STOPPED.to_owned()),
            SupervisionEvent::ActorTerminated(child, ..) => (child, "was killed".to_owned()),
            _ => return Ok(()),
        };
        state.role.child_ended(child.get_id(), &cause);
        state.bell.wake_by_ref();
        Ok(())
    }
}
