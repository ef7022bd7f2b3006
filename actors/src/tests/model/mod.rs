//! Random histories in virtual time, with the promises checked after every step.
//!
//! `TOLLGATE_SEEDS=200..100000` runs other seeds than the usual ones.

mod caller;
mod tenant;

use std::time::Duration;

use fastrand::Rng;
use futures_util::future::join_all;
use tokio::task::{JoinHandle, yield_now};
use tokio::time::{Instant, sleep};

use self::tenant::{Tenant, occupied, resource};
use super::fake::{Act, Call, Fake};
use super::rig::*;
use crate::adapter::Sharing;
use crate::pool::trouble::ASKED;
use crate::{
    Broker, ErrorKind, EventKind, Events, Health, PoolStats, Priority, Request, Resource, Settings,
};

const STEPS: usize = 200;
/// How long a supervisor and then a pool actor may be away after a crash.
const LONGEST_ABSENCE: Duration = Duration::from_millis(2100);
/// That absence, and a hanging connect to each of two hosts.
const LONGEST_RECOVERY: Duration = Duration::from_millis(4200);
/// Targets that have a pool only while they are used: resolved names, and direct URLs.
const PASSERS: [&str; 4] = ["x1", "x2", "fake://x3", "fake://x4"];

/// A count that may be above its limit only because that was lowered, and may then only fall.
#[derive(Default)]
struct Bound {
    count: usize,
    limit: usize,
}

impl Bound {
    #[track_caller]
    fn check(&mut self, count: usize, limit: usize) {
        assert!(
            count <= limit.max(self.limit).max(self.count),
            "{count} of {limit}"
        );
        *self = Self { count, limit };
    }
}

struct World {
    rng: Rng,
    server: Fake,
    broker: Broker,
    tenants: Vec<(Tenant, Bound)>,
    /// One or two, in the order of their names. Every pool is in one of them.
    budgets: &'static [&'static str],
    bounds: [Bound; 2],
    /// Gives the connections that the events said were opened, and closed.
    reader: JoinHandle<[usize; 2]>,
    /// Whether the server may close a connection at any moment.
    cuts: bool,
    /// Gets, puts and updates.
    tasks: Vec<JoinHandle<()>>,
    last_kill: Option<Instant>,
    shutdown: Option<JoinHandle<()>>,
}

impl World {
    async fn new(seed: u64) -> Self {
        fastrand::seed(seed);
        let (mut rng, server) = (Rng::with_seed(seed), Fake::default());
        server.always(
            Call::Connect,
            Act::Take(rng.choice([0, 0, 2, 30]).unwrap() * MS),
        );
        server.books().has_sessions = rng.bool();
        server.books().sharing = rng.choice([Sharing::Always, Sharing::WhenFull]);
        server.books().round_trip = rng.choice([0, 1, 20]).unwrap() * MS;
        let budgets = &["all", "other"][..rng.usize(1..=2)];
        let defaults = Settings::new().budget("all").idle_timeout(SECOND);
        let defaults = defaults.request_timeout(SECOND);
        let builder = builder(&server)
            .defaults(defaults.connect_timeout(SECOND).ping_timeout(SECOND))
            .resolver(async |name: String| {
                sleep(5 * MS).await;
                let known = PASSERS.contains(&&*name);
                Ok(known.then(|| Resource::new(format!("fake://{name}"))))
            });
        let add = |builder: crate::BrokerBuilder, name| builder.budget(name, rng.usize(1..9));
        let broker = budgets.iter().copied().fold(builder, add);
        let broker = broker.start().await.unwrap();
        let reader = tokio::spawn(count_events(broker.events()));
        let (mut tenants, cuts) = (Vec::new(), rng.bool());
        for name in ["a", "b", "c"].into_iter().take(rng.usize(1..=3)) {
            if broker
                .add(name, resource(name, budgets, &mut rng))
                .await
                .is_ok()
            {
                let tenant = Tenant::new(name, broker.pool(name).await.unwrap(), !cuts);
                tenants.push((tenant, Bound::default()));
            }
        }
        let (bounds, tasks) = Default::default();
        Self {
            rng,
            server,
            broker,
            tenants,
            budgets,
            bounds,
            reader,
            cuts,
            tasks,
            last_kill: None,
            shutdown: None,
        }
    }

    async fn step(&mut self) {
        let budgets = self.budgets;
        let Self { rng, broker, .. } = self;
        let Some((tenant, _)) = rng.choice(&mut self.tenants) else {
            return;
        };
        let (name, owned) = (tenant.name, broker.clone());
        match rng.u32(0..430) {
            0..100 => tenant.arrive(rng),
            100..180 => tenant.give_back(rng),
            180..195 => drop(take_any(rng, &mut tenant.callers)),
            195..220 => {
                let name = PASSERS.get(rng.usize(0..12)).map_or(name, |passer| *passer);
                let what = rng.choice(["read", "set", "1500 rows"]).unwrap();
                self.tasks.push(tokio::spawn(async move {
                    let error = owned
                        .put(name, "write")
                        .await
                        .and(owned.get(name, what).await)
                        .err();
                    assert!(error.is_none_or(|error| !error.to_string().contains("dirty")));
                }));
            }
            // One that has ended may have a failure to tell.
            220..228 => match take_any(rng, &mut self.tasks) {
                Some(task) if task.is_finished() => task.await.unwrap(),
                task => task.iter().for_each(JoinHandle::abort),
            },
            228..232 => tenant.pool.reset(),
            232..240 => {
                let resource = resource(name, budgets, rng);
                self.tasks.push(tokio::spawn(async move {
                    drop(owned.update(name, resource).await)
                }));
            }
            240..245 => drop(broker.resize(name, rng.usize(0..3), rng.usize(1..5)).await),
            245..248 => drop(broker.suspend(name).await),
            248..256 => drop(broker.resume(name).await),
            256..258 => drop(broker.remove(name).await),
            258..266 => drop(broker.add(name, resource(name, budgets, rng)).await),
            266..270 => {
                let budget = *rng.choice(budgets).unwrap();
                drop(broker.set_budget(budget, rng.usize(1..9)).await);
            }
            270..300 => self.script_fault(),
            300..305 => self.kill(),
            305..313 if self.cuts => {
                let id = rng.choice(self.server.open());
                self.server.books().cut.extend(id);
            }
            313..316 => {
                self.server.books().read_only = rng.choice(["a1", "a2", "b1"]).into_iter().collect()
            }
            316 if rng.bool() => {
                let deadline = rng.u32(0..3000) * MS;
                let shutdown = async move { drop(owned.shutdown(deadline).await) };
                self.shutdown.get_or_insert_with(|| tokio::spawn(shutdown));
            }
            317..321 => drop(tenant.pool.health()),
            321..326 => {
                let acts = [
                    None,
                    Some(Act::Succeed),
                    Some(Act::Succeed),
                    Some(Act::Panic),
                ];
                self.server.books().ahead = rng.choice(acts).unwrap();
            }
            326..329 => self.server.books().refuses_to_end = rng.bool(),
            329..355 => yield_now().await,
            355 => {
                self.server.books().capacity = rng.choice([None, None, Some(0), Some(2)]).unwrap()
            }
            356..385 => {
                for _ in 0..rng.usize(1..8) {
                    let word = format!(
                        "{}{}",
                        rng.choice(["", "", "", "", "alone", "unfit"]).unwrap(),
                        rng.u64(..)
                    );
                    (self.tasks).push(tokio::spawn(echo(
                        owned.clone(),
                        self.server.clone(),
                        name,
                        word,
                    )));
                }
            }
            _ => {
                sleep(rng.choice([MS, 10 * MS, 120 * MS, 700 * MS]).unwrap()).await;
                self.come_to_rest().await;
            }
        }
        self.check_counts();
    }

    fn script_fault(&mut self) {
        use Call::*;
        let call = self.rng.choice([
            Connect, Connect, Execute, Ping, Reset, Request, EndSession, Disconnect,
        ]);
        let act = self.rng.choice([
            Act::Take(137 * MS),
            Act::Fail(ErrorKind::Connection),
            Act::Fail(ErrorKind::Authentication),
            Act::Hang,
            Act::Panic,
        ]);
        for _ in 0..self.rng.choice([1, 1, 1, 5]).unwrap() {
            self.server.next(call.unwrap(), act.unwrap());
        }
    }

    fn kill(&mut self) {
        // An actor that is killed while it ends a session takes its control connection with it.
        if self.server.books().has_sessions {
            return;
        }
        let depth = self.rng.usize(SUPERVISORS..=CONNECTIONS);
        if let Some(actor) = self.rng.choice(actors(&self.broker, depth)) {
            actor.kill();
            self.last_kill = Some(Instant::now());
        }
    }

    /// Lets everything happen that needs no time, and checks what must hold then.
    async fn come_to_rest(&mut self) {
        let began = Instant::now();
        for _ in 0..3 {
            self.tenants
                .iter_mut()
                .for_each(|(tenant, _)| tenant.poll_callers());
            for _ in 0..20 {
                yield_now().await;
            }
        }
        if self.last_kill.is_none_or(|at| at + LONGEST_ABSENCE < began) {
            self.tenants
                .iter()
                .for_each(|(tenant, _)| tenant.check_at_rest(began));
        }
    }

    fn check_counts(&mut self) {
        let mut all = 0;
        for (tenant, bound) in &mut self.tenants {
            let count = tenant.check_counts(&self.server);
            let stats = tenant.pool.stats();
            if stats.updates["ok"] > std::mem::replace(&mut tenant.updates, stats.updates["ok"]) + 1
            {
                // Two updates in one step: the `max` between them was never seen.
                bound.limit = tenant::MOST;
            }
            bound.check(count, stats.max);
            all += count;
        }
        let (stats, mut books) = (self.broker.stats(), self.server.books());
        let controls = |pools: usize| if books.has_sessions { pools } else { 0 };
        let is_closing = |pool: &&PoolStats| pool.closing > 0 && pool.name.contains('x');
        let closing = controls(stats.pools().filter(is_closing).count()) + asking();
        all += books.sessions("x").saturating_sub(closing);
        let controls = controls(self.tenants.len() + PASSERS.len());
        let (mut used, mut most) = (0, 0);
        for (budget, bound) in stats.budgets.iter().zip(&mut self.bounds) {
            used += budget.used;
            most += budget.max.max(bound.limit).max(bound.count);
            bound.check(budget.used, budget.max);
        }
        assert!(all <= used, "a connection without a permit");
        assert!(
            std::mem::take(&mut books.peak) <= most + controls,
            "the server saw more than the budgets"
        );
        assert_eq!(books.lost, 0, "a connection had no disconnect");
    }

    /// Once the faults end, every pool soon serves again and regains its `min`, nobody starves,
    /// every slot and permit can still be used, and everything closes. Gives how many leases were
    /// served, and how many requests shared.
    async fn wind_up(mut self) -> [usize; 2] {
        self.server.heal();
        self.server.books().read_only.clear();
        self.server.books().refuses_to_end = false;
        for (tenant, _) in &mut self.tenants {
            tenant.callers.clear();
            tenant.leases.clear();
            let _ = self.broker.resume(tenant.name).await;
        }
        let tenants = self.tenants.iter();
        join_all(tenants.map(|(tenant, _)| tenant.recovers_within(LONGEST_RECOVERY))).await;
        for task in self.tasks.drain(..).chain(self.shutdown.take()) {
            task.await.unwrap();
        }
        sleep(20 * SECOND).await;
        let pools = self.tenants.iter().map(|(tenant, _)| &tenant.pool);
        let pools: Vec<_> = pools
            .filter(|pool| !matches!(pool.health(), Health::Stopped(_)))
            .collect();
        for stats in pools.iter().map(|pool| pool.stats()) {
            assert!(occupied(&stats) >= stats.min, "below `min`: {stats:?}");
        }
        let tenants = self.tenants.iter();
        join_all(tenants.map(|(tenant, _)| tenant.is_healthy_within(SECOND))).await;
        let turns = pools.iter().map(|pool| async {
            for _ in 0..10 {
                let _lease = pool.lease().priority(Priority::High).await.unwrap();
                sleep(10 * MS).await;
            }
        });
        join_all(turns).await;
        for budget in self.budgets {
            let _ = self.broker.set_budget(budget, 12).await;
        }
        let mut all = Vec::new();
        for pool in pools
            .into_iter()
            .flat_map(|pool| vec![pool; pool.stats().max])
        {
            all.push(pool.lease().priority(Priority::High).await.unwrap());
        }
        assert_eq!(self.server.open().len(), all.len());
        drop(all);
        self.broker.shutdown(MINUTE).await.unwrap();
        self.server.assert_wound_up();
        let budgets = self.broker.stats().budgets;
        assert!(budgets.iter().all(|budget| budget.used == 0));
        let opened = {
            let books = self.server.books();
            assert_eq!(books.sessions(""), 0);
            books.opened - books.controls.len() - ASKED.take().0
        };
        assert_eq!(self.reader.await.unwrap(), [opened; 2], "events");
        let served = self.tenants.iter().map(|(tenant, _)| tenant.served).sum();
        [served, self.server.books().writes.iter().sum()]
    }
}

/// A put that may share its connection gets its own reply, and is told the truth about its effect.
async fn echo(broker: Broker, server: Fake, name: &str, word: String) {
    let priority = fastrand::choice([Priority::High, Priority::Normal, Priority::Low]);
    let request = Request::new(format!("echo {word}")).priority(priority.unwrap());
    let (request, least) = match fastrand::choice([None, None, Some(30 * MS)]).unwrap() {
        Some(limit) => (request.wait_timeout(limit), limit),
        None => (request, caller::WAIT_TIMEOUT),
    };
    let began = Instant::now();
    let outcome = async { broker.put(name, request).await?.bytes().await }.await;
    let runs = server
        .books()
        .ran
        .iter()
        .filter(|one| **one == word)
        .count();
    match outcome {
        Ok(reply) => assert_eq!((reply, runs), (word.into_bytes(), 1)),
        Err(error) => {
            assert!(
                runs <= usize::from(!error.is_retry_safe()),
                "{runs}: {error}"
            );
            let is_early = error.kind() == ErrorKind::Timeout && began.elapsed() < least;
            assert!(!is_early && !error.to_string().contains("dirty"), "{error}");
        }
    }
}

async fn count_events(mut events: Events) -> [usize; 2] {
    let mut counts = [0; 2];
    while let Some(event) = events.next().await {
        counts[0] += usize::from(matches!(event.kind, EventKind::Opened { .. }));
        counts[1] += usize::from(matches!(event.kind, EventKind::Closed { .. }));
    }
    counts
}

fn take_any<T>(rng: &mut Rng, items: &mut Vec<T>) -> Option<T> {
    rng.choice(0..items.len()).map(|index| items.remove(index))
}

#[test]
fn the_promises_hold_after_every_step_of_random_histories() {
    let seeds = std::env::var("TOLLGATE_SEEDS").unwrap_or("0..200".into());
    let (first, end) = seeds.split_once("..").expect("a range, such as 7..8");
    let (mut served, mut shared) = (0, 0);
    for seed in first.parse().unwrap()..end.parse().unwrap() {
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
        let counts = history.unwrap_or_else(|_| panic!("with seed {seed}"));
        (served, shared) = (served + counts[0], shared + counts[1]);
    }
    assert!(served > 0 && shared > 0);
}

/// The control connections on which pools are asking whether their servers answer.
fn asking() -> usize {
    let (opened, closed) = ASKED.get();
    opened - closed
}
