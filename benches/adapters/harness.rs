//! Timing two ways to do one thing, in turns.

#![allow(dead_code, reason = "each resource type uses a part of this")]

use std::hint::black_box;
use std::time::{Duration, Instant};

use tollgate::{Adapter, Broker, Reply, Resource};

use crate::common::{Options, Spread};

/// About how long one side runs in one round.
const SAMPLE: Duration = Duration::from_millis(40);

/// A broker whose one resource has the adapter's name and the default settings.
pub async fn broker<A: Adapter>(adapter: A, resource: Resource) -> Broker {
    let builder = Broker::builder().adapter(adapter);
    builder.resource(A::NAME, resource).start().await.unwrap()
}

/// Reads a reply to its end, and gives the number of its items.
pub async fn drain(reply: tollgate::Result<Reply>) -> usize {
    let (mut reply, mut count) = (reply.unwrap(), 0);
    while let Some(item) = reply.next().await {
        black_box(item.unwrap());
        count += 1;
    }
    count
}

pub struct Bench<'a> {
    scenario: &'static str,
    options: &'a Options,
}

impl<'a> Bench<'a> {
    pub fn new(scenario: &'static str, options: &'a Options) -> Self {
        Self { scenario, options }
    }

    pub fn print_heading(options: &Options) {
        if !options.json {
            println!(
                "µs a request: median (middle half) of {} rounds\n",
                options.rounds
            );
            println!("| type | request | bare driver | tollgate | tollgate ÷ bare |");
            println!("|{}", " --- |".repeat(5));
        }
    }

    /// Prints one row. Each call of `bare` and of `tollgate` makes one request.
    pub async fn compare(
        &self,
        request: &str,
        bare: impl AsyncFnMut(),
        tollgate: impl AsyncFnMut(),
    ) {
        self.compare_prepared(request, async |_| {}, bare, tollgate)
            .await;
    }

    /// Also calls `prepare`, untimed, before each run of requests and with their number.
    pub async fn compare_prepared(
        &self,
        request: &str,
        mut prepare: impl AsyncFnMut(usize),
        mut bare: impl AsyncFnMut(),
        mut tollgate: impl AsyncFnMut(),
    ) {
        let mut time = async |side: usize, count: usize| {
            prepare(count).await;
            let began = Instant::now();
            for _ in 0..count {
                match side {
                    0 => bare().await,
                    _ => tollgate().await,
                }
            }
            began.elapsed()
        };
        // Finding the size of a sample warms both sides up. The first request connects.
        time(1, 1).await;
        let mut count = 1;
        while time(0, count).await + time(1, count).await < SAMPLE * 3 / 2 {
            count *= 2;
        }
        let mut micros = [Vec::new(), Vec::new()];
        for round in 0..self.options.rounds {
            for side in [round % 2, 1 - round % 2] {
                micros[side].push(time(side, count).await.as_secs_f64() * 1e6 / count as f64);
            }
        }
        self.print(request, micros);
    }

    fn print(&self, request: &str, micros: [Vec<f64>; 2]) {
        let ratio = Spread::of_ratios(&micros[1], &micros[0]);
        let (scenario, [bare, tollgate]) = (self.scenario, micros.map(Spread::of));
        if self.options.json {
            let row = serde_json::json!({
                "scenario": scenario,
                "request": request,
                "bare_micros": bare.median,
                "tollgate_micros": tollgate.median,
                "ratio": ratio.median,
                "ratio_low": ratio.low,
                "ratio_high": ratio.high,
            });
            println!("{row}");
        } else {
            println!("| `{scenario}` | {request} | {bare:.1} | {tollgate:.1} | {ratio:.3} |");
        }
    }
}
