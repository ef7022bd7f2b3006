//! Exclusive use of one connection.

use std::any::Any;
use std::borrow::Cow;
use std::fmt;
use std::ops::{Deref, DerefMut};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use tokio::time::Instant;

use super::spec::PoolSpec;
use super::typed::TypedConnection;
use super::watchdog::Watchdog;
use crate::adapter::Condition;
use crate::contract::adapter::erased::AnyConnection;
use crate::shelf::Claim;
use crate::telemetry::counters::CloseReason;
use crate::telemetry::samples::Timing;
use crate::{Adapter, Error, Reset};

/// Exclusive use of one connection, which it derefs to. Dropping it gives the connection back.
///
/// A lease is `Send + 'static`. It stays good when its pool is reset or its broker is dropped or
/// shut down; the connection is then closed on its return.
#[must_use = "dropping a lease gives its connection back"]
pub struct Lease<A: Adapter> {
    /// Taken out of its slot's box, so that it is downcast only once. `None` only during `drop`.
    connection: Option<Box<TypedConnection<A>>>,
}

impl<A: Adapter> Lease<A> {
    #[inline(always)]
    pub(crate) fn new(mut claim: Claim<Pooled>) -> Self {
        let connection: Box<dyn Any> = claim.item_mut().connection.take();
        let mut connection: Box<TypedConnection<A>> =
            (connection.downcast()).expect("a handle checks its pool's type");
        // Unlike an assignment, this calls no destructor for the `None`.
        connection.claim.get_or_insert(claim);
        Self {
            connection: Some(connection),
        }
    }

    fn pooled(&mut self) -> &mut Pooled {
        let claim = self.connection.as_mut().and_then(|one| one.claim.as_mut());
        claim.expect("held until dropped").item_mut()
    }

    /// The connection's number, as logs and errors give it. It is unique in the process.
    pub fn number(&self) -> u64 {
        let claim = || self.connection.as_ref()?.claim.as_ref();
        claim().map_or(0, |claim| claim.item().number)
    }

    /// Has the connection reset before anyone else gets it, whatever the adapter and the `reset`
    /// setting say.
    pub fn mark_dirty(&mut self) {
        self.pooled().mark_dirty();
    }

    /// Closes the connection instead of giving it back.
    pub fn discard(mut self) {
        self.pooled().on_return = OnReturn::Close(CloseReason::Discarded);
    }
}

/// Whether a caller waits for this lease's pool, or the pool has other plans for its connection.
pub fn is_wanted<A: Adapter>(lease: &Lease<A>) -> bool {
    let claim = lease.connection.as_ref().and_then(|one| one.claim.as_ref());
    claim.is_some_and(Claim::is_wanted)
}

/// Says that the lease runs others' requests, which [`Reset::Dirty`] does not trust.
pub fn distrust<A: Adapter>(lease: &mut Lease<A>) {
    lease.pooled().served_request = true;
}

impl<A: Adapter> Drop for Lease<A> {
    #[inline]
    fn drop(&mut self) {
        if let Some(mut connection) = self.connection.take()
            && let Some(claim) = connection.claim.take()
        {
            let condition = inspect(&mut *connection);
            AnyLease::give_back_with(claim, connection, condition);
        }
    }
}

impl<A: Adapter> Deref for Lease<A> {
    type Target = A::Connection;

    #[inline]
    fn deref(&self) -> &A::Connection {
        &self.connection.as_ref().expect("held until dropped").driver
    }
}

impl<A: Adapter> DerefMut for Lease<A> {
    #[inline]
    fn deref_mut(&mut self) -> &mut A::Connection {
        &mut self.connection.as_mut().expect("held until dropped").driver
    }
}

impl<A: Adapter> fmt::Debug for Lease<A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Lease({} #{})", A::NAME, self.number())
    }
}

#[inline]
fn inspect(connection: &mut (impl AnyConnection + ?Sized)) -> Condition {
    catch_unwind(AssertUnwindSafe(|| connection.inspect())).unwrap_or(Condition::Broken)
}

/// What lies in a slot: a connection, the settings it was opened with, and its holder's notes.
pub(crate) struct Pooled {
    pub(crate) connection: ConnectionCell,
    pub(crate) spec: Arc<PoolSpec>,
    /// Which of the spec's hosts it leads to.
    pub(crate) host: usize,
    /// Its slot's.
    pub(crate) index: u32,
    pub(super) number: u64,
    /// What becomes of it at the next return. `baseline` while nobody holds it.
    pub(crate) on_return: OnReturn,
    /// What the settings say becomes of a clean connection.
    baseline: OnReturn,
    /// Why it is being closed, for the log.
    pub(crate) fault: Option<Error>,
    /// When the present lease began, if it is timed.
    pub(crate) timed_from: Option<Instant>,
    /// The present lease has a label or a watchdog, which its return must take away.
    is_marked: bool,
    watchdog: Option<Watchdog>,
    /// A get or put has run on it since it was last returned.
    pub(crate) served_request: bool,
    /// It came back broken from a holder who, unlike a get or put, cannot say how it fared.
    pub(crate) broke_in_use: bool,
}

/// Empty only while a [`Lease`] or a pipeline has the connection. The mutex is never locked: it makes a lease
/// `Sync` whenever its driver's client is.
pub(crate) struct ConnectionCell(Mutex<Option<Box<dyn AnyConnection>>>);

impl ConnectionCell {
    #[inline]
    fn content(&mut self) -> &mut Option<Box<dyn AnyConnection>> {
        self.0.get_mut().unwrap_or_else(PoisonError::into_inner)
    }

    #[inline]
    pub(crate) fn get(&mut self) -> &mut dyn AnyConnection {
        &mut **self.content().as_mut().expect("no `Lease` has it")
    }

    #[inline]
    pub(crate) fn take(&mut self) -> Box<dyn AnyConnection> {
        self.content().take().expect("no `Lease` has it")
    }

    pub(crate) fn put(&mut self, connection: Option<Box<dyn AnyConnection>>) {
        *self.content() = connection;
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum OnReturn {
    Reuse,
    /// A reset that the adapter may send ahead of the next request, since nothing is unfinished.
    ResetAhead,
    Reset,
    Close(CloseReason),
}

impl Pooled {
    pub(crate) fn new(
        connection: Box<dyn AnyConnection>,
        (index, number): (u32, u64),
        spec: Arc<PoolSpec>,
        host: usize,
    ) -> Self {
        let baseline = match (spec.limits.pooled, spec.limits.reset) {
            (false, _) => OnReturn::Close(CloseReason::Unpooled),
            (true, Reset::Always) => OnReturn::ResetAhead,
            (true, Reset::Auto | Reset::Dirty) => OnReturn::Reuse,
        };
        Self {
            connection: ConnectionCell(Mutex::new(Some(connection))),
            spec,
            host,
            index,
            number,
            on_return: baseline,
            baseline,
            fault: None,
            timed_from: None,
            is_marked: false,
            watchdog: None,
            served_request: false,
            broke_in_use: false,
        }
    }

    #[inline]
    pub(crate) fn inspect(&mut self) -> Condition {
        inspect(self.connection.get())
    }

    /// The condition of a connection that has no holder, which is never `Used`.
    #[inline]
    pub(crate) fn inspect_idle(&mut self) -> Condition {
        match self.inspect() {
            Condition::Used if self.spec.limits.reset == Reset::Dirty => Condition::Clean,
            Condition::Used => Condition::Dirty,
            condition => condition,
        }
    }

    /// Offers the reset to the adapter, and says what is left to do. A hook can only run after a
    /// reset that is awaited.
    fn reset_ahead(&mut self) -> OnReturn {
        if self.spec.hook.is_some() {
            return OnReturn::Reset;
        }
        let hand_over = AssertUnwindSafe(|| self.connection.get().reset_ahead());
        match catch_unwind(hand_over) {
            Ok(true) => OnReturn::Reuse,
            Ok(false) => OnReturn::Reset,
            Err(_) => OnReturn::Close(CloseReason::Broken),
        }
    }

    pub(crate) fn mark_dirty(&mut self) {
        if matches!(self.on_return, OnReturn::Reuse | OnReturn::ResetAhead) {
            self.on_return = OnReturn::Reset;
        }
    }

    /// Takes back [`mark_dirty`](Self::mark_dirty) once a request has run to its end.
    pub(crate) fn mark_finished(&mut self) {
        self.on_return = self.baseline;
    }

    /// As [`mark_finished`](Self::mark_finished), for a get or put that has worked.
    pub(crate) fn mark_answered(&mut self) {
        self.mark_finished();
        // A clean return takes the fast path, and the next holder must not answer for this request.
        if self.spec.limits.reset == Reset::Dirty && self.inspect() == Condition::Clean {
            self.served_request = false;
        }
    }

    pub(super) fn watch(&mut self, watchdog: Watchdog) {
        (self.watchdog, self.is_marked) = (Some(watchdog), true);
    }

    pub(crate) fn mark_broken(&mut self, fault: &Error) {
        self.on_return = OnReturn::Close(CloseReason::Broken);
        self.fault = Some(fault.clone());
    }
}

/// A lease of any type, as gets, puts and scopes hold one.
pub(crate) struct AnyLease {
    /// `None` only during `drop`.
    claim: Option<Claim<Pooled>>,
}

impl AnyLease {
    /// From a claim that has been [accepted](Self::accept).
    pub(crate) fn new(claim: Claim<Pooled>) -> Self {
        Self { claim: Some(claim) }
    }

    /// Counts a claim as a lease, unless the connection went bad while it was idle. `since` is
    /// when the caller began to wait, if it had to.
    #[inline(always)]
    pub(crate) fn accept(
        mut claim: Claim<Pooled>,
        since: Option<Instant>,
    ) -> Option<Claim<Pooled>> {
        match claim.item_mut().inspect_idle() {
            Condition::Clean => {}
            unfit => {
                Self::reject(claim, unfit);
                return None;
            }
        }
        if claim.count_lease() {
            Self::start_timing(&mut claim, since);
        }
        Some(claim)
    }

    #[cold]
    fn reject(claim: Claim<Pooled>, condition: Condition) {
        match condition {
            Condition::Dirty if claim.item().spec.limits.pooled => claim.reset(),
            Condition::Demoted => claim.close(CloseReason::Demoted),
            _ => claim.close(CloseReason::Broken),
        }
    }

    #[cold]
    fn start_timing(claim: &mut Claim<Pooled>, since: Option<Instant>) {
        let now = Instant::now();
        claim.stamp(now);
        claim.item_mut().timed_from = Some(now);
        let waited = since.map_or(Duration::ZERO, |since| now - since);
        claim.item().spec.series.record(Timing::Wait, waited);
    }

    #[cold]
    pub(crate) fn set_label(claim: &mut Claim<Pooled>, label: Option<Cow<'static, str>>) {
        claim.item_mut().is_marked |= label.is_some();
        if claim.item().is_marked {
            claim.set_label(label);
        }
    }

    #[inline]
    pub(crate) fn pooled(&mut self) -> &mut Pooled {
        self.claim_mut().item_mut()
    }

    #[inline]
    pub(crate) fn claim(&self) -> &Claim<Pooled> {
        self.claim.as_ref().expect("held until dropped")
    }

    #[inline]
    pub(crate) fn claim_mut(&mut self) -> &mut Claim<Pooled> {
        self.claim.as_mut().expect("held until dropped")
    }

    pub(super) fn into_claim(mut self) -> Claim<Pooled> {
        self.claim.take().expect("held until dropped")
    }

    /// Gives the connection back after this long.
    pub(crate) async fn hold(self, time: Duration) {
        if !time.is_zero() {
            tokio::time::sleep(time).await;
        }
    }

    /// Not inlined, like `poll_lease`.
    #[inline(never)]
    fn give_back_with(
        mut claim: Claim<Pooled>,
        connection: Box<dyn AnyConnection>,
        condition: Condition,
    ) {
        (claim.item_mut().connection.content()).get_or_insert(connection);
        Self::give_back(claim, condition);
    }

    #[inline(always)]
    fn give_back(mut claim: Claim<Pooled>, condition: Condition) {
        let pooled = claim.item_mut();
        let is_watched = pooled.timed_from.is_some() || pooled.is_marked;
        let plain = pooled.on_return == OnReturn::Reuse && !is_watched;
        if plain && condition == Condition::Clean && !std::thread::panicking() {
            claim.release();
        } else {
            Self::give_back_slowly(claim, condition);
        }
    }

    /// Any return but that of a clean, untimed and unmarked lease.
    #[inline(never)]
    fn give_back_slowly(mut claim: Claim<Pooled>, condition: Condition) {
        if let Some(from) = claim.item_mut().timed_from.take() {
            let now = Instant::now();
            claim.stamp(now);
            claim.item().spec.series.record(Timing::Hold, now - from);
        }
        if std::mem::take(&mut claim.item_mut().is_marked) {
            claim.set_label(None);
        }
        let pooled = claim.item_mut();
        if pooled.watchdog.take().is_some_and(Watchdog::stop) {
            return claim.close(CloseReason::Discarded);
        }
        if condition == Condition::Dirty || std::thread::panicking() {
            pooled.mark_dirty();
        }
        let served_request = std::mem::take(&mut pooled.served_request);
        let is_trusted = !served_request && pooled.spec.limits.reset == Reset::Dirty;
        pooled.broke_in_use = condition == Condition::Broken && !served_request;
        let on_return = match std::mem::replace(&mut pooled.on_return, pooled.baseline) {
            OnReturn::Reuse if condition == Condition::Used && !is_trusted => OnReturn::ResetAhead,
            on_return => on_return,
        };
        let on_return = match (on_return, condition) {
            (OnReturn::ResetAhead, Condition::Clean | Condition::Used) => pooled.reset_ahead(),
            _ => on_return,
        };
        match (on_return, condition) {
            (_, Condition::Demoted) => claim.close(CloseReason::Demoted),
            (OnReturn::Close(reason), _) => claim.close(reason),
            (_, Condition::Broken) => claim.close(CloseReason::Broken),
            (OnReturn::ResetAhead | OnReturn::Reset, _) => claim.reset(),
            (OnReturn::Reuse, _) => claim.release(),
        }
    }
}

impl Drop for AnyLease {
    #[inline]
    fn drop(&mut self) {
        if let Some(mut claim) = self.claim.take() {
            claim.set_in_flight(0);
            let condition = claim.item_mut().inspect();
            Self::give_back(claim, condition);
        }
    }
}
