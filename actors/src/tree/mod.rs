//! The four actors, and the ractor shell that they all run in.
//!
//! What an actor has to do is written in state that outlives it, never only in its mailbox. So
//! after any event it looks at that state and acts on it, and its successor needs no replay.

pub(crate) mod broker;
mod connection;
pub(crate) mod monitor;
mod pool;
mod supervisor;

use std::future::Future;
use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::task::{Wake, Waker};

use ractor::{Actor, ActorCell, ActorId, ActorProcessingErr, ActorRef, SupervisionEvent};
use tokio::task::{AbortHandle, JoinHandle};
use tokio::time::{Instant, sleep_until};

use crate::Result;

/// How a child ended if it was neither killed nor panicked.
pub(crate) const STOPPED: &str = "stopped";

#[cfg(test)]
thread_local! {
    /// How often actors have acted on this thread.
    pub(crate) static ACTS: std::cell::Cell<u64> = const { std::cell::Cell::new(0) };
}

/// What one kind of actor does.
#[allow(unused_variables, reason = "the defaults ignore their arguments")]
pub(crate) trait Behavior: Send + Sized + 'static {
    type Message: Send + 'static;

    /// Runs while the parent waits. Waking `waker` makes this actor [`act`](Self::act).
    fn start(&mut self, waker: &Waker) -> impl Future<Output = ()> + Send;

    fn receive(&mut self, message: Self::Message) {}

    /// A child has ended, whether it finished or not. `cause` says how.
    fn child_ended(&mut self, child: ActorId, cause: &str) {}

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
    Wakeup,
    Message(M),
}

#[cfg(feature = "ractor-cluster")]
impl<M: Send + 'static> ractor::Message for Mail<M> {}

/// Starts an actor under `parent`, and gives its task too. It fails only when the parent or the
/// runtime is ending.
pub(crate) async fn spawn<R: Behavior>(
    behavior: R,
    parent: Option<&ActorCell>,
) -> Option<(ActorRef<Mail<R::Message>>, JoinHandle<()>)> {
    let shell = Shell::<R>(PhantomData);
    match parent {
        Some(parent) => Actor::spawn_linked(None, shell, behavior, parent.clone()).await,
        None => Actor::spawn(None, shell, behavior).await,
    }
    .ok()
}

/// Puts at most one message in the mailbox, however often it is woken. That is the mailbox's bound.
struct Wakeup<M> {
    woken: AtomicBool,
    actor: ActorRef<Mail<M>>,
}

impl<M: Send + 'static> Wake for Wakeup<M> {
    fn wake(self: Arc<Self>) {
        if !self.woken.swap(true, SeqCst) {
            // If the actor is gone, its successor acts as soon as it starts.
            let _ = self.actor.cast(Mail::Wakeup);
        }
    }
}

/// An actor's one timer.
struct Timer {
    at: Instant,
    task: AbortHandle,
}

impl Drop for Timer {
    fn drop(&mut self) {
        self.task.abort();
    }
}

struct Shell<R>(PhantomData<fn(R)>);

struct State<R: Behavior> {
    behavior: R,
    waker: Arc<Wakeup<R::Message>>,
    timer: Option<Timer>,
}

impl<R: Behavior> State<R> {
    async fn act(&mut self, me: &ActorCell) {
        #[cfg(test)]
        ACTS.set(ACTS.get() + 1);
        match self.behavior.act(me).await {
            Next::Stop => me.stop(None),
            Next::Wait(None) => self.timer = None,
            Next::Wait(Some(at)) => {
                let pending = |timer: &Timer| timer.at == at && at > Instant::now();
                if !self.timer.as_ref().is_some_and(pending) {
                    let waker = self.waker.clone();
                    let task = tokio::spawn(async move {
                        sleep_until(at).await;
                        waker.wake();
                    });
                    let task = task.abort_handle();
                    self.timer = Some(Timer { at, task });
                }
            }
        }
    }
}

#[cfg_attr(feature = "ractor-async-trait", ractor::async_trait)]
impl<R: Behavior> Actor for Shell<R> {
    type Msg = Mail<R::Message>;
    type State = State<R>;
    type Arguments = R;

    async fn pre_start(
        &self,
        actor: ActorRef<Self::Msg>,
        mut behavior: R,
    ) -> Result<State<R>, ActorProcessingErr> {
        let woken = AtomicBool::new(false);
        let waker = Arc::new(Wakeup { woken, actor });
        behavior.start(&waker.clone().into()).await;
        waker.wake_by_ref();
        let timer = None;
        Ok(State {
            behavior,
            waker,
            timer,
        })
    }

    async fn handle(
        &self,
        me: ActorRef<Self::Msg>,
        mail: Self::Msg,
        state: &mut State<R>,
    ) -> Result<(), ActorProcessingErr> {
        match mail {
            Mail::Wakeup => state.waker.woken.store(false, SeqCst),
            Mail::Message(message) => state.behavior.receive(message),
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
        state.behavior.child_ended(child.get_id(), &cause);
        state.waker.wake_by_ref();
        Ok(())
    }
}
