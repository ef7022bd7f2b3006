//! When a batch closes, and how a flow waits for its source and its destination, on a paused clock.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::{Instant, sleep};
use tollgate::adapter::{Address, BoxFuture, ConnectContext, Get, Put, ReplyWriter, Transact};
use tollgate::flow::{Counts, Decision, Destination, Flow, Next, Quiet, Source, Step};
use tollgate::{
    Adapter, BoxError, Broker, Cause, Error, ErrorKind, Message, Request, Resource, Result,
};

const SECOND: Duration = Duration::from_secs(1);

/// A queue in memory, of a type that flows know nothing about. What is put vanishes.
#[derive(Clone, Default)]
struct Memory {
    waiting: Arc<Mutex<VecDeque<Vec<u8>>>>,
    lacks_transactions: bool,
    pings: Arc<Mutex<u32>>,
    /// The delays that the next puts are refused with.
    delays: Arc<Mutex<VecDeque<Duration>>>,
    puts: Arc<Mutex<Vec<Instant>>>,
}

impl Adapter for Memory {
    const NAME: &'static str = "memory";

    type Params = ();
    type Connection = ();

    fn parse(&self, _: &Address<'_>) -> Result<(), BoxError> {
        Ok(())
    }

    async fn connect(&self, _: &ConnectContext<'_, ()>) -> Result<(), BoxError> {
        Ok(())
    }

    async fn ping(&self, (): &mut ()) -> Result<(), BoxError> {
        *self.pings.lock().unwrap() += 1;
        Ok(())
    }

    fn as_get(&self) -> Option<&dyn Get<()>> {
        Some(self)
    }

    fn as_transact(&self, (): &()) -> Option<&dyn Transact<()>> {
        (!self.lacks_transactions).then_some(self)
    }

    fn as_put(&self) -> Option<&dyn Put<()>> {
        Some(self)
    }
}

type Done<'a> = BoxFuture<'a, Result<(), BoxError>>;

impl Get<()> for Memory {
    fn get<'a>(&'a self, (): &'a mut (), get: &'a mut Request, reply: &'a ReplyWriter) -> Done<'a> {
        Box::pin(async {
            let next = || self.waiting.lock().unwrap().pop_front();
            for body in std::iter::from_fn(next).take(get.batch_size()) {
                reply.send(Message::new(body)).await;
            }
            Ok(())
        })
    }

    fn is_queue(&self) -> bool {
        true
    }
}

/// No test here gives a message back.
impl Transact<()> for Memory {
    fn begin<'a>(&'a self, (): &'a mut ()) -> Done<'a> {
        Box::pin(async { Ok(()) })
    }

    fn commit<'a>(&'a self, (): &'a mut ()) -> Done<'a> {
        Box::pin(async { Ok(()) })
    }

    fn rollback<'a>(&'a self, (): &'a mut ()) -> Done<'a> {
        Box::pin(async { Ok(()) })
    }
}

impl Put<()> for Memory {
    fn put<'a>(&'a self, (): &'a mut (), _: &'a mut Request, _: &'a ReplyWriter) -> Done<'a> {
        self.puts.lock().unwrap().push(Instant::now());
        let refusal = self.delays.lock().unwrap().pop_front().map(|delay| {
            let error = Error::new(ErrorKind::Overloaded, "slow down");
            error.with_cause(Cause::RateLimited).with_retry_after(delay)
        });
        Box::pin(async { refusal.map_or(Ok(()), |error| Err(error.into())) })
    }
}

/// Notes the second of each quiet call, and the second and size of each batch.
#[derive(Clone)]
struct Clock {
    start: Instant,
    notes: Arc<Mutex<Vec<(u64, u64)>>>,
    stops_at: u64,
}

impl Clock {
    fn new() -> Self {
        Self {
            start: Instant::now(),
            notes: Arc::default(),
            stops_at: 0,
        }
    }

    fn note(&self, count: u64) {
        (self.notes.lock().unwrap()).push((self.start.elapsed().as_secs(), count));
    }

    async fn run(self, broker: &Broker, flow: Flow) -> Vec<(u64, u64)> {
        flow.start(broker, self.clone()).wait().await.unwrap();
        self.notes.lock().unwrap().clone()
    }
}

impl Step for Clock {
    async fn before_commit(&mut self, batch: Counts) -> Decision {
        self.note(batch.read);
        Decision::Commit
    }

    async fn quiet(&mut self, quiet: Quiet<'_>) -> Next {
        self.note(quiet.empty_polls());
        match quiet.empty_polls() == self.stops_at {
            true => Next::Stop,
            false => Next::Continue,
        }
    }
}

async fn setup() -> (Memory, Broker, Flow) {
    let memory = Memory::default();
    let resource = Resource::new("memory:").ping_after(None).ping_every(None);
    let broker = Broker::builder()
        .adapter(memory.clone())
        .resource("queue", resource);
    let flow = Flow::new(
        "poll",
        Source::new("queue", "in"),
        Destination::new("queue", "out"),
    );
    (memory, broker.start().await.unwrap(), flow.wait(5 * SECOND))
}

#[tokio::test(start_paused = true)]
async fn a_wait_of_five_seconds_with_quiet_after_two_calls_every_ten_until_the_call_stops_it() {
    let (_, broker, flow) = setup().await;
    let clock = Clock {
        stops_at: 6,
        ..Clock::new()
    };
    assert_eq!(
        clock
            .run(&broker, flow.exit_if_empty(false).quiet_after(2))
            .await,
        [(10, 2), (20, 4), (30, 6)]
    );
}

#[tokio::test(start_paused = true)]
async fn the_flow_ends_after_its_empty_polls_in_a_row_and_pings_meanwhile() {
    let (memory, broker, flow) = setup().await;
    let start = Instant::now();
    let running = flow.quiet_after(2).max_empty_polls(3).start(&broker, ());
    sleep(7 * SECOND).await;
    let pings = *memory.pings.lock().unwrap();
    memory.waiting.lock().unwrap().push_back(vec![1]);
    assert_eq!(running.wait().await.unwrap().counts.delivered, 1);
    assert_eq!(start.elapsed().as_secs(), 20);
    assert_eq!(*memory.pings.lock().unwrap() - pings, 2);
}

#[tokio::test(start_paused = true)]
async fn a_batch_closes_on_count_on_bytes_or_on_time() {
    let (memory, broker, flow) = setup().await;
    let flow = flow.batch_time(3 * SECOND).max_empty_polls(1);
    let send = |count| {
        memory
            .waiting
            .lock()
            .unwrap()
            .extend(vec![vec![0; 100]; count])
    };
    send(25);
    let by_count = Clock::new().run(&broker, flow.clone().batch(10)).await;
    assert_eq!(by_count, [(0, 10), (0, 10), (3, 5)]);

    send(70);
    let by_bytes = Clock::new()
        .run(&broker, flow.clone().batch_bytes(3000))
        .await;
    assert_eq!(by_bytes, [(0, 30), (0, 30), (3, 10)]);

    send(1);
    let late = async {
        sleep(2 * SECOND).await;
        send(2);
    };
    let (by_time, ()) = tokio::join!(Clock::new().run(&broker, flow), late);
    assert_eq!(by_time, [(3, 3)]);
}

#[tokio::test(start_paused = true)]
async fn a_flow_waits_as_long_as_its_destination_asks() {
    let (memory, broker, flow) = setup().await;
    memory.waiting.lock().unwrap().push_back(vec![1]);
    memory
        .delays
        .lock()
        .unwrap()
        .extend([600 * SECOND, 7 * SECOND]);
    let status = flow.max_empty_polls(1).run(&broker).await.unwrap();
    assert_eq!(status.counts.delivered, 1);
    let puts = memory.puts.lock().unwrap();
    let pauses = puts.windows(2).map(|pair| (pair[1] - pair[0]).as_secs());
    assert_eq!(Vec::from_iter(pauses), [600, 7]);
}

#[tokio::test(start_paused = true)]
async fn a_queue_without_transactions_is_refused_before_it_is_read() {
    let memory = Memory {
        lacks_transactions: true,
        ..Memory::default()
    };
    memory.waiting.lock().unwrap().push_back(vec![1]);
    let broker = Broker::builder().adapter(memory.clone());
    let broker = broker.resource("queue", Resource::new("memory:")).start();
    let (from, to) = (Source::new("queue", "in"), Destination::new("queue", "out"));
    let ran = Flow::new("poll", from, to)
        .run(&broker.await.unwrap())
        .await;
    assert!(ran.unwrap_err().to_string().contains("no transactions"));
    assert_eq!(memory.waiting.lock().unwrap().len(), 1);
}
