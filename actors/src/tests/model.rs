//! Random histories in virtual time, with the promises checked after every step.
//!
//! `TOLLGATE_SEEDS=300..100000` runs other seeds than the usual ones.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::{Context, Poll, Wake};
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::{BoxFuture, FutureExt};
use tokio::task::{JoinHandle, unconstrained, yield_now};
use tokio::time::{Instant, sleep};

use super::fake::{Act, Call, Fake};
use super::rig::*;
use crate::{ErrorKind, Lease, Priority, Reset, Result};

const STEPS: usize = 150;
const WAIT_TIMEOUT: Duration = Duration::from_secs(2);
/// How long a supervisor and then a pool actor may be away after a crash.
const LONGEST_ABSENCE: Duration = Duration::from_millis(2100);

/// A caller that is polled only when it has been woken, so a lost wake-up shows.
struct Caller {
    future: BoxFuture<'static, Result<Lease<Fake>>>,
    woken: Arc<Woken>,
    priority: Priority,
    deadline: Instant,
}

struct Woken(AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, SeqCst);
    }
}

impl Caller {
    fn poll(&mut self) -> Poll<Result<Lease<Fake>>> {
        if !self.woken.0.swap(false, SeqCst) {
            return Poll::Pending;
        }
        let waker = self.woken.clone().into();
        self.future.poll_unpin(&mut Context::from_waker(&waker))
    }
}

struct World {
    rng: Rng,
    rig: Rig,
    max: usize,
    /// Whether the server may close a connection at any moment. One that breaks between its
    /// hand-over and its waiter's next poll sends that waiter round again, so order is not checked.
    cuts: bool,
    /// In the order of their arrival.
    callers: Vec<Caller>,
    leases: Vec<Lease<Fake>>,
    requests: Vec<JoinHandle<()>>,
    last_kill: Option<Instant>,
    shutdown: Option<JoinHandle<()>>,
    served: usize,
}

impl World {
    async fn new(seed: u64) -> Self {
        fastrand::seed(seed);
        let mut rng = Rng::with_seed(seed);
        let max = rng.usize(1..5);
        let resource = (db()
            .max(max)
            .min(rng.usize(0..=max))
            .pooled(rng.u8(0..8) > 0))
        .reset(
            rng.choice([Reset::Dirty, Reset::Dirty, Reset::Always])
                .unwrap(),
        )
        .ping_after(
            rng.choice([None, Some(0 * MS), Some(50 * MS), Some(300 * MS)])
                .unwrap(),
        )
        .on_connect(["set up"])
        .wait_timeout(WAIT_TIMEOUT)
        .max_waiting(8)
        .connect_timeout(SECOND)
        .request_timeout(SECOND)
        .ping_timeout(500 * MS)
        .ping_every(SECOND)
        .idle_timeout(1500 * MS)
        .max_lifetime(5 * SECOND);
        Self {
            rig: Rig::start(resource).await,
            max,
            cuts: rng.bool(),
            rng,
            callers: Vec::new(),
            leases: Vec::new(),
            requests: Vec::new(),
            last_kill: None,
            shutdown: None,
            served: 0,
        }
    }

    async fn step(&mut self) {
        match self.rng.u32(0..200) {
            0..55 => self.arrive(),
            55..95 => self.give_back(),
            95..105 => drop(take_any(&mut self.rng, &mut self.callers)),
            105..120 => self.request(),
            120..125 => {
                take_any(&mut self.rng, &mut self.requests).inspect(|task| task.abort());
            }
            125..145 => self.script_fault(),
            145..149 => self.rig.pool.reset(),
            149..153 => self.kill(),
            153..157 if self.cuts => {
                let id = self.rng.choice(self.rig.server.open());
                self.rig.server.books().cut.extend(id);
            }
            157 if self.rng.bool() => self.shut_down(),
            158..175 => yield_now().await,
            _ => {
                let times = [MS, 10 * MS, 120 * MS, 700 * MS];
                sleep(self.rng.choice(times).unwrap()).await;
                self.come_to_rest().await;
            }
        }
        self.check_counts();
    }

    fn arrive(&mut self) {
        let priorities = [
            Priority::High,
            Priority::Normal,
            Priority::Normal,
            Priority::Low,
        ];
        let priority = self.rng.choice(priorities).unwrap();
        let timeout = (self.rng.u8(0..4) == 0).then(|| self.rng.u32(0..3000) * MS);
        let pool = self.rig.pool.clone();
        let future = async move {
            let lease = pool.lease().priority(priority);
            match timeout {
                Some(timeout) => lease.timeout(timeout).await,
                None => lease.await,
            }
        };
        self.callers.push(Caller {
            future: unconstrained(future).boxed(),
            woken: Arc::new(Woken(AtomicBool::new(true))),
            priority,
            deadline: Instant::now() + timeout.unwrap_or(WAIT_TIMEOUT),
        });
        match self.rng.bool() {
            true => self.poll_callers(),
            false => drop(self.poll_caller(self.callers.len() - 1)),
        }
    }

    fn give_back(&mut self) {
        let Some(mut lease) = take_any(&mut self.rng, &mut self.leases) else {
            return;
        };
        match self.rng.u8(0..10) {
            0 => lease.discard(),
            1 => lease.in_transaction = true,
            2 => {
                soil(&mut lease);
                lease.mark_dirty();
            }
            _ => {}
        }
    }

    fn request(&mut self) {
        let broker = self.rig.broker.clone();
        let what = self.rng.choice(["read", "2000 rows"]).unwrap();
        self.requests.push(tokio::spawn(async move {
            if let Err(error) = broker.get("db", what).await {
                assert!(!error.to_string().contains("dirty"), "{error}");
            }
        }));
    }

    fn script_fault(&mut self) {
        use Call::*;
        let call = self
            .rng
            .choice([Connect, Connect, Execute, Ping, Reset, Request, Disconnect]);
        let acts = [
            Act::Take(self.rng.u32(1..400) * MS),
            Act::Fail(ErrorKind::Connection),
            Act::Fail(ErrorKind::Authentication),
            Act::Hang,
            Act::Panic,
        ];
        self.rig
            .server
            .next(call.unwrap(), self.rng.choice(acts).unwrap());
    }

    fn kill(&mut self) {
        let depth = self.rng.usize(SUPERVISORS..=CONNECTIONS);
        if let Some(actor) = self.rng.choice(actors(&self.rig.broker, depth)) {
            actor.kill();
            self.last_kill = Some(Instant::now());
        }
    }

    fn shut_down(&mut self) {
        let (broker, deadline) = (self.rig.broker.clone(), self.rng.u32(0..3000) * MS);
        let shutdown = async move { drop(broker.shutdown(deadline).await) };
        self.shutdown.get_or_insert_with(|| tokio::spawn(shutdown));
    }

    /// Says whether the caller has left the queue, and if so whether with a lease.
    fn poll_caller(&mut self, index: usize) -> Option<bool> {
        let Poll::Ready(outcome) = self.callers[index].poll() else {
            return None;
        };
        let caller = self.callers.remove(index);
        match outcome {
            Ok(lease) => {
                assert!(!lease.soiled && !lease.in_transaction, "a dirty lease");
                self.leases.push(lease);
                self.served += 1;
                Some(true)
            }
            Err(error) => {
                let is_due = match error.kind() {
                    ErrorKind::Timeout => Instant::now() >= caller.deadline,
                    ErrorKind::Stopped => self.shutdown.is_some(),
                    kind => matches!(kind, ErrorKind::Overloaded | ErrorKind::Authentication),
                };
                assert!(is_due, "{error:?}");
                Some(false)
            }
        }
    }

    fn poll_callers(&mut self) {
        let (mut index, mut passed) = (0, HashSet::new());
        while let Some(priority) = self.callers.get(index).map(|caller| caller.priority) {
            match self.poll_caller(index) {
                Some(served) => assert!(
                    !served || self.cuts || !passed.contains(&priority),
                    "overtaken"
                ),
                None => {
                    passed.insert(priority);
                    index += 1;
                }
            }
        }
    }

    /// Lets everything happen that needs no time, and checks what must hold then.
    async fn come_to_rest(&mut self) {
        let began = Instant::now();
        for _ in 0..3 {
            self.poll_callers();
            for _ in 0..30 {
                yield_now().await;
            }
        }
        let attended = self.last_kill.is_none_or(|at| at + LONGEST_ABSENCE < began);
        if attended {
            let stats = self.rig.stats();
            let served = stats.idle == 0 || stats.waiting <= stats.checking;
            assert!(
                served,
                "a caller sleeps beside an idle connection: {stats:?}"
            );
            let overdue = |caller: &Caller| caller.deadline + MS < began;
            assert!(
                !self.callers.iter().any(overdue),
                "a wait outlasts its deadline"
            );
        }
    }

    fn check_counts(&self) {
        let ids: HashSet<_> = self.leases.iter().map(|lease| lease.id).collect();
        assert_eq!(ids.len(), self.leases.len(), "two holders");
        let stats = self.rig.stats();
        let ours = stats.opening + stats.idle + stats.leased + stats.checking + stats.closing;
        assert!(ours <= self.max && stats.leased >= ids.len(), "{stats:?}");
        let books = self.rig.server.books();
        assert!(
            books.peak <= self.max && books.open.len() <= ours,
            "{stats:?}"
        );
        assert!(
            ids.iter().all(|id| books.open.contains(id)),
            "a lease was closed"
        );
        assert_eq!(books.lost, 0, "a connection had no disconnect");
    }

    /// Once the faults end, every slot can still be used, and everything closes.
    async fn wind_up(mut self) -> usize {
        self.rig.server.heal();
        self.callers.clear();
        self.leases.clear();
        for task in self.requests.drain(..).chain(self.shutdown.take()) {
            task.await.unwrap();
        }
        sleep(20 * SECOND).await;
        if !matches!(self.rig.pool.health(), crate::Health::Stopped(_)) {
            let all = self.rig.leases(self.max).await;
            assert_eq!(self.rig.server.open().len(), all.len());
        }
        self.rig.finish().await;
        self.served
    }
}

fn take_any<T>(rng: &mut Rng, items: &mut Vec<T>) -> Option<T> {
    rng.choice(0..items.len()).map(|index| items.remove(index))
}

#[test]
fn the_promises_hold_after_every_step_of_random_histories() {
    let seeds = std::env::var("TOLLGATE_SEEDS").unwrap_or("0..300".into());
    let (first, end) = seeds.split_once("..").expect("a range, such as 7..8");
    let seeds = first.parse().unwrap()..end.parse().unwrap();
    let mut served = 0;
    for seed in seeds {
        let history = std::panic::catch_unwind(|| {
            let mut runtime = tokio::runtime::Builder::new_current_thread();
            runtime
                .enable_time()
                .start_paused(true)
                .build()
                .unwrap()
                .block_on(async {
                    let mut world = World::new(seed).await;
                    for _ in 0..STEPS {
                        world.step().await;
                    }
                    world.wind_up().await
                })
        });
        served += history.unwrap_or_else(|_| panic!("with seed {seed}"));
    }
    assert!(served > 0);
}
