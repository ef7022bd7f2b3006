//! Exclusive use of one connection.

use std::borrow::Cow;
use std::fmt;
use std::ops::{Deref, DerefMut};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use crate::adapter::Condition;
use crate::pool::plan::Plan;
use crate::shelf::Claim;
use crate::tally::CloseReason;
use crate::telemetry::Timing;
use crate::{Adapter, Error, Reset};

/// What lies in a slot: a connection, the settings it was opened with, and its holder's notes.
pub(crate) struct Pooled<A: Adapter> {
    pub(crate) connection: A::Connection,
    pub(crate) plan: Arc<Plan<A>>,
    /// Which of the plan's hosts it leads to.
    pub(crate) host: usize,
    /// Its slot's.
    pub(crate) index: u32,
    number: u64,
    /// What becomes of it at the next return. `baseline` while nobody holds it.
    pub(crate) fate: Fate,
    /// What the settings say becomes of a clean connection.
    baseline: Fate,
    /// Why it is being closed, for the log.
    pub(crate) fault: Option<Error>,
    /// When the present lease began, if it is timed.
    pub(crate) timed_from: Option<Instant>,
    labelled: bool,
    /// A get or put has run on it since it was last settled.
    pub(crate) served_request: bool,
    /// It came back broken from a holder who, unlike a get or put, cannot say how it fared.
    pub(crate) broke_in_use: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Fate {
    Reuse,
    /// A reset that the adapter may send ahead of the next request, since nothing is unfinished.
    Clear,
    Reset,
    Close(CloseReason),
}

impl<A: Adapter> Pooled<A> {
    pub(crate) fn new(
        connection: A::Connection,
        (index, number): (u32, u64),
        plan: Arc<Plan<A>>,
        host: usize,
    ) -> Self {
        let baseline = match (plan.limits.pooled, plan.limits.reset) {
            (false, _) => Fate::Close(CloseReason::Unpooled),
            (true, Reset::Always) => Fate::Clear,
            (true, Reset::Auto | Reset::Dirty) => Fate::Reuse,
        };
        Self {
            connection,
            plan,
            host,
            index,
            number,
            fate: baseline,
            baseline,
            fault: None,
            timed_from: None,
            labelled: false,
            served_request: false,
            broke_in_use: false,
        }
    }

    #[inline]
    pub(crate) fn inspect(&mut self) -> Condition {
        let look = AssertUnwindSafe(|| self.plan.adapter.inspect(&mut self.connection));
        catch_unwind(look).unwrap_or(Condition::Broken)
    }

    /// The condition of a connection that has no holder, which is never `Used`.
    #[inline]
    pub(crate) fn inspect_idle(&mut self) -> Condition {
        match self.inspect() {
            Condition::Used if self.plan.limits.reset == Reset::Dirty => Condition::Clean,
            Condition::Used => Condition::Dirty,
            condition => condition,
        }
    }

    /// Offers the reset to the adapter, and says what is left to do. A hook can only run after a
    /// reset that is awaited.
    fn reset_ahead(&mut self) -> Fate {
        if self.plan.hook.is_some() {
            return Fate::Reset;
        }
        let hand_over = AssertUnwindSafe(|| self.plan.adapter.reset_ahead(&mut self.connection));
        match catch_unwind(hand_over) {
            Ok(true) => Fate::Reuse,
            Ok(false) => Fate::Reset,
            Err(_) => Fate::Close(CloseReason::Broken),
        }
    }

    pub(crate) fn mark_dirty(&mut self) {
        if matches!(self.fate, Fate::Reuse | Fate::Clear) {
            self.fate = Fate::Reset;
        }
    }

    /// Takes back [`mark_dirty`](Self::mark_dirty) once a request has run to its end.
    pub(crate) fn mark_finished(&mut self) {
        self.fate = self.baseline;
    }

    /// As [`mark_finished`](Self::mark_finished), for a get or put that has worked.
    pub(crate) fn mark_answered(&mut self) {
        self.mark_finished();
        // A clean return is not settled, and the next holder must not answer for this request.
        if self.plan.limits.reset == Reset::Dirty && self.inspect() == Condition::Clean {
            self.served_request = false;
        }
    }

    pub(crate) fn mark_broken(&mut self, fault: &Error) {
        self.fate = Fate::Close(CloseReason::Broken);
        self.fault = Some(fault.clone());
    }
}

/// Exclusive use of one connection, which it derefs to. Dropping it gives the connection back.
///
/// A lease is `Send + 'static`. It stays good when its pool is reset or its broker is dropped or
/// shut down; the connection is then closed on its return.
#[must_use = "dropping a lease gives its connection back"]
pub struct Lease<A: Adapter> {
    /// `None` only during `drop`.
    claim: Option<Claim<Pooled<A>>>,
}

impl<A: Adapter> Lease<A> {
    /// Makes a lease of a claim, unless the connection went bad while it was idle. `since` is
    /// when the caller began to wait, if it had to.
    #[inline]
    pub(crate) fn accept(mut claim: Claim<Pooled<A>>, since: Option<Instant>) -> Option<Self> {
        match claim.item_mut().inspect_idle() {
            Condition::Clean => {}
            unfit => {
                Self::turn_down(claim, unfit);
                return None;
            }
        }
        if claim.count_lease() {
            Self::start_timing(&mut claim, since);
        }
        Some(Self { claim: Some(claim) })
    }

    #[cold]
    fn turn_down(claim: Claim<Pooled<A>>, condition: Condition) {
        match condition {
            Condition::Dirty if claim.item().plan.limits.pooled => claim.reset(),
            Condition::Demoted => claim.close(CloseReason::Demoted),
            _ => claim.close(CloseReason::Broken),
        }
    }

    #[cold]
    fn start_timing(claim: &mut Claim<Pooled<A>>, since: Option<Instant>) {
        let now = Instant::now();
        claim.stamp(now);
        claim.item_mut().timed_from = Some(now);
        let waited = since.map_or(Duration::ZERO, |since| now - since);
        claim.item().plan.series.record(Timing::Wait, waited);
    }

    pub(crate) fn set_label(&mut self, label: Cow<'static, str>) {
        if let Some(claim) = &mut self.claim {
            claim.set_label(Some(label));
            claim.item_mut().labelled = true;
        }
    }

    #[inline]
    pub(crate) fn pooled(&mut self) -> &mut Pooled<A> {
        self.claim.as_mut().expect("held until dropped").item_mut()
    }

    /// The connection's number, as logs and errors give it. It is unique in the process.
    pub fn number(&self) -> u64 {
        self.claim.as_ref().map_or(0, |claim| claim.item().number)
    }

    /// Has the connection reset before anyone else gets it, whatever the adapter and the `reset`
    /// setting say.
    pub fn mark_dirty(&mut self) {
        self.pooled().mark_dirty();
    }

    /// Closes the connection instead of giving it back.
    pub fn discard(mut self) {
        self.pooled().fate = Fate::Close(CloseReason::Discarded);
    }

    /// Gives the connection back after this long.
    pub(crate) async fn hold(self, time: Duration) {
        if !time.is_zero() {
            tokio::time::sleep(time).await;
        }
    }

    /// Any return but that of a clean, untimed and unlabelled lease.
    #[inline(never)]
    fn settle(mut claim: Claim<Pooled<A>>, condition: Condition) {
        if let Some(from) = claim.item_mut().timed_from.take() {
            let now = Instant::now();
            claim.stamp(now);
            claim.item().plan.series.record(Timing::Hold, now - from);
        }
        if std::mem::take(&mut claim.item_mut().labelled) {
            claim.set_label(None);
        }
        let pooled = claim.item_mut();
        if condition == Condition::Dirty || std::thread::panicking() {
            pooled.mark_dirty();
        }
        let served_request = std::mem::take(&mut pooled.served_request);
        let is_trusted = !served_request && pooled.plan.limits.reset == Reset::Dirty;
        pooled.broke_in_use = condition == Condition::Broken && !served_request;
        let fate = match std::mem::replace(&mut pooled.fate, pooled.baseline) {
            Fate::Reuse if condition == Condition::Used && !is_trusted => Fate::Clear,
            fate => fate,
        };
        let fate = match (fate, condition) {
            (Fate::Clear, Condition::Clean | Condition::Used) => pooled.reset_ahead(),
            _ => fate,
        };
        match (fate, condition) {
            (_, Condition::Demoted) => claim.close(CloseReason::Demoted),
            (Fate::Close(reason), _) => claim.close(reason),
            (_, Condition::Broken) => claim.close(CloseReason::Broken),
            (Fate::Clear | Fate::Reset, _) => claim.reset(),
            (Fate::Reuse, _) => claim.release(),
        }
    }
}

impl<A: Adapter> Drop for Lease<A> {
    #[inline]
    fn drop(&mut self) {
        let Some(mut claim) = self.claim.take() else {
            return;
        };
        let pooled = claim.item_mut();
        let condition = pooled.inspect();
        let plain = pooled.fate == Fate::Reuse && pooled.timed_from.is_none() && !pooled.labelled;
        if plain && condition == Condition::Clean && !std::thread::panicking() {
            claim.release();
        } else {
            Self::settle(claim, condition);
        }
    }
}

impl<A: Adapter> Deref for Lease<A> {
    type Target = A::Connection;

    #[inline]
    fn deref(&self) -> &A::Connection {
        let claim = self.claim.as_ref().expect("held until dropped");
        &claim.item().connection
    }
}

impl<A: Adapter> DerefMut for Lease<A> {
    #[inline]
    fn deref_mut(&mut self) -> &mut A::Connection {
        &mut self.pooled().connection
    }
}

impl<A: Adapter> fmt::Debug for Lease<A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Lease({} #{})", A::NAME, self.number())
    }
}
