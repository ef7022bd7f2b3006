//! The task that holds a shared connection: it sends calls as they come, and hands out the answers.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::time::{Instant, Sleep, sleep_until};

use super::PoolCore;
use super::exchange::stalled;
use super::lease::{AnyLease, Pooled};
use super::spec::PoolSpec;
use crate::adapter::{Answer, Pipeline, Sharing};
use crate::contract::adapter::erased::AnyConnection;
use crate::contract::call::{CallEnd, SharedCall};
use crate::contract::guard::catching;
use crate::policy::depth::Sample;
use crate::policy::failure::is_refusal;
use crate::shelf::{Admitted, Claim, Report};
use crate::telemetry::samples::Timing;
use crate::time::TICK;
use crate::{Error, ErrorKind};

/// For how long it takes calls. The connection then returns to the pool like any other, which is
/// when it is reset, pinged, retired or given to a budget.
const LIFE: Duration = TICK;

/// After this many requests in a row that had it to themselves, a lone caller does without it.
const MOST_LONE: u32 = 4;

/// Runs a pipeline that the shelf has opened on this lease.
pub(super) fn start(pool: Arc<PoolCore>, sharing: Sharing, mut lease: AnyLease) {
    let pooled = lease.pooled();
    pooled.mark_dirty();
    pooled.served_request = true;
    let is_timed = pooled.timed_from.take().is_some();
    let (index, spec) = (pooled.index, pooled.spec.clone());
    let now = Instant::now();
    let runtime = pool.runtime.clone();
    let holder = Holder {
        calls: Calls {
            pass: Arc::new(Pass(pool.clone())),
            pool,
            spec,
            index,
            sharing,
            is_open: true,
            first: Some(is_timed),
            closes: now + LIFE,
            progressed: now,
            patience: LIFE,
            has_yielded: false,
            lone: 0,
            admitted: Vec::new(),
            in_flight: VecDeque::new(),
            samples: Vec::new(),
            failed: Vec::new(),
        },
        lease: Some(lease),
    };
    runtime.spawn(holder.run());
}

/// However it ends, dropping it answers every call.
struct Holder {
    calls: Calls,
    /// `None` only during `drop`.
    lease: Option<AnyLease>,
}

/// While there is one, the pool expects that calls may be handed back.
struct Pass(Arc<PoolCore>);

impl Drop for Pass {
    fn drop(&mut self) {
        self.0.shelf.settle_pipeline();
    }
}

struct Calls {
    pass: Arc<Pass>,
    pool: Arc<PoolCore>,
    spec: Arc<PoolSpec>,
    index: u32,
    sharing: Sharing,
    /// Whether the shelf gives it calls.
    is_open: bool,
    /// Until the first call is sent, whether its lease was timed. That one is counted already.
    first: Option<bool>,
    closes: Instant,
    /// When the last answer came.
    progressed: Instant,
    patience: Duration,
    has_yielded: bool,
    lone: u32,
    /// Empty between polls, unless the adapter has panicked.
    admitted: Vec<Admitted>,
    /// Oldest first.
    in_flight: VecDeque<InFlight>,
    /// Since the shelf was last told.
    samples: Vec<Sample>,
    /// Failures that bear on the connection. The pool hears of them before their callers try again.
    failed: Vec<(Arc<SharedCall>, Error)>,
}

struct InFlight {
    /// `None` once it has timed out.
    call: Option<Arc<SharedCall>>,
    sent: Instant,
    ahead: usize,
    is_timed: bool,
    /// It is the last of those that were sent together.
    is_last: bool,
}

impl Holder {
    async fn run(mut self) {
        let (calls, Some(lease)) = (&mut self.calls, &mut self.lease) else {
            return;
        };
        let connection = lease.pooled().connection.take();
        let mut lent = Lent(lease.claim_mut(), Some(connection));
        let work = async {
            let Lent(claim, Some(connection)) = &mut lent else {
                return;
            };
            let Some(mut pipeline) = connection.pipeline() else {
                return;
            };
            let mut timer = pin!(sleep_until(calls.next_look(Instant::now())));
            poll_fn(|cx| calls.poll(&mut *pipeline, claim, timer.as_mut(), cx)).await;
        };
        if let Err(panic) = catching(work).await {
            let error = panic.to_error("pipeline");
            lent.0.item_mut().mark_broken(&error);
            calls.fail_all(&error);
        }
    }
}

/// A connection out of its claim, so that both can be used at once. Dropping this puts it back.
struct Lent<'a>(&'a mut Claim<Pooled>, Option<Box<dyn AnyConnection>>);

impl Drop for Lent<'_> {
    fn drop(&mut self) {
        self.0.item_mut().connection.put(self.1.take());
    }
}

impl Drop for Holder {
    fn drop(&mut self) {
        let calls = &mut self.calls;
        calls.close();
        let is_finished = calls.in_flight.is_empty();
        calls.fail_all(&Error::new(
            ErrorKind::Stopped,
            "the broker's runtime has stopped",
        ));
        if let Some(mut lease) = self.lease.take() {
            let pooled = lease.pooled();
            if is_finished && pooled.fault.is_none() {
                pooled.mark_answered();
            }
            if let Some((_, error)) = calls.failed.first() {
                pooled.mark_dirty();
                calls.pool.note_failure(pooled, error);
            }
        }
        for (call, error) in calls.failed.drain(..) {
            call.end(CallEnd::Answered(Err(error)));
        }
    }
}

impl Calls {
    fn poll(
        &mut self,
        pipeline: &mut dyn Pipeline,
        claim: &mut Claim<Pooled>,
        mut timer: Pin<&mut Sleep>,
        cx: &mut Context<'_>,
    ) -> Poll<()> {
        self.hand_out(pipeline, cx);
        if self.is_open && !std::mem::replace(&mut self.has_yielded, true) {
            // The callers who can run now get to add their requests, which then go in one write.
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        self.has_yielded = false;
        if self.is_open {
            self.admit(pipeline, claim, cx);
            // Answers that have come already have made room.
            if self.hand_out(pipeline, cx) || self.in_flight.is_empty() {
                self.has_yielded = true;
                cx.waker().wake_by_ref();
            }
        }
        self.show(claim);
        if !self.is_open && self.in_flight.is_empty() {
            return Poll::Ready(());
        }
        while timer.as_mut().poll(cx).is_ready() {
            let now = Instant::now();
            if !self.is_awaited(now) {
                return Poll::Ready(());
            }
            timer.as_mut().reset(self.next_look(now));
        }
        Poll::Pending
    }

    /// Gives whether there were answers.
    fn hand_out(&mut self, pipeline: &mut dyn Pipeline, cx: &mut Context<'_>) -> bool {
        let (before, mut has_worked) = (self.in_flight.len(), false);
        while !self.in_flight.is_empty()
            && let Poll::Ready(answer) = pipeline.poll_answer(cx)
            && let Some(request) = self.in_flight.pop_front()
        {
            self.measure(&request);
            let Some(call) = request.call else { continue };
            call.end(match answer {
                Answer::Reply(reply) => {
                    has_worked = true;
                    CallEnd::Answered(Ok(reply))
                }
                Answer::Failed(error) => match self.spec.request_error(error) {
                    error if is_refusal(&error) => CallEnd::Answered(Err(error)),
                    error => {
                        self.failed.push((call, error));
                        self.close();
                        continue;
                    }
                },
                _ => self.hand_back(true),
            });
        }
        if has_worked {
            self.pool.answered();
        }
        let has_answers = self.in_flight.len() < before;
        if has_answers {
            self.progressed = Instant::now();
        }
        has_answers
    }

    fn measure(&mut self, request: &InFlight) {
        let &InFlight { sent, ahead, .. } = request;
        if request.is_last || ahead == 0 {
            let answered = Instant::now();
            (self.samples).push(Sample {
                sent,
                answered,
                ahead,
            });
        }
        if request.is_timed {
            let took = sent.elapsed();
            self.spec.series.record(Timing::Request, took);
            self.spec.series.record(Timing::Hold, took);
        }
    }

    fn admit(&mut self, pipeline: &mut dyn Pipeline, claim: &Claim<Pooled>, cx: &Context<'_>) {
        let now = Instant::now();
        let is_slow = |oldest: &InFlight| now > oldest.sent + self.patience;
        let capacity = pipeline.capacity();
        if self.in_flight.front().is_some_and(is_slow) || capacity == 0 {
            return self.close();
        }
        let report = Report {
            in_flight: self.in_flight.len(),
            capacity,
            samples: &self.samples,
            is_last: now >= self.closes || self.lone >= MOST_LONE,
        };
        let of = (self.index, self.sharing);
        let terms = (self.pool.shelf).take_calls(of, &report, &mut self.admitted, cx.waker());
        (self.is_open, self.patience) = (terms.is_open, terms.patience);
        self.samples.clear();
        let before = self.in_flight.len();
        // From the end, so that those which a panic leaves are still there.
        self.admitted.reverse();
        while let Some((call, since)) = self.admitted.last() {
            let is_sent = {
                let mut state = call.state();
                state.is_sent = state.request.as_ref().is_some_and(|one| pipeline.send(one));
                state.wait = None;
                state.waited += since.map_or(Duration::ZERO, |since| now - since);
                state.is_sent
            };
            let since = *since;
            let Some((call, _)) = self.admitted.pop() else {
                break;
            };
            let counted = self.first.take();
            if !is_sent {
                call.end(self.hand_back(true));
                continue;
            }
            let is_timed = counted.unwrap_or_else(|| claim.count_lease());
            if is_timed && counted.is_none() {
                let waited = since.map_or(Duration::ZERO, |since| now - since);
                self.spec.series.record(Timing::Wait, waited);
            }
            self.in_flight.push_back(InFlight {
                call: Some(call),
                sent: now,
                ahead: self.in_flight.len(),
                is_timed,
                is_last: self.admitted.is_empty(),
            });
        }
        let sent = self.in_flight.len() - before;
        self.lone = match (before, sent) {
            (0, 1) => self.lone + 1,
            (_, 0) => self.lone,
            _ => 0,
        };
        self.pool.counters.shared.fetch_add(sent as u64, Relaxed);
    }

    /// Has statistics and timeouts name the caller of the oldest request as the holder.
    fn show(&self, claim: &mut Claim<Pooled>) {
        claim.set_in_flight(self.in_flight.len());
        if let Some(call) = self.in_flight.front().and_then(|one| one.call.as_ref()) {
            let label =
                (call.state().request.as_ref()).and_then(|one| one.wait_options.label.clone());
            claim.set_site(call.site);
            AnyLease::set_label(claim, label);
        }
    }

    /// Takes no more calls. Those that were meant for it go elsewhere.
    fn close(&mut self) {
        let is_open = std::mem::take(&mut self.is_open);
        if is_open || !self.samples.is_empty() {
            let left = (self.pool.shelf).close_pipeline(self.index, &self.samples);
            self.samples.clear();
            self.admitted.extend(left);
        }
        for (call, _) in std::mem::take(&mut self.admitted) {
            call.end(self.hand_back(false));
        }
    }

    fn hand_back(&self, is_alone: bool) -> CallEnd {
        let _pass = self.pass.clone();
        CallEnd::HandedBack { is_alone, _pass }
    }

    /// Fails the requests that are overdue, and gives whether it is still of use to anybody.
    fn is_awaited(&mut self, now: Instant) -> bool {
        let (limit, progressed) = (self.spec.limits.request_timeout, self.progressed);
        let overdue = self
            .in_flight
            .iter_mut()
            .take_while(|one| one.sent.max(progressed) + limit <= now);
        for call in overdue.filter_map(|one| one.call.take()) {
            call.end(CallEnd::Answered(Err(stalled(call.op, limit))));
        }
        let mut calls = self.in_flight.iter().filter_map(|one| one.call.as_ref());
        self.in_flight.is_empty() || calls.any(|call| call.state().request.is_some())
    }

    fn next_look(&self, now: Instant) -> Instant {
        let limit = self.spec.limits.request_timeout;
        let oldest = self.in_flight.iter().find(|one| one.call.is_some());
        (oldest.map_or(now, |one| one.sent.max(self.progressed)) + limit).min(now + TICK)
    }

    /// For requests that may have run.
    fn fail_all(&mut self, error: &Error) {
        for call in self.in_flight.iter_mut().filter_map(|one| one.call.take()) {
            call.end(CallEnd::Answered(Err(error.clone().with_retry_safe(false))));
        }
    }
}
