//! `tollgate serve` under load: a Redis get beside `/healthz`, and 5,000 clients on 16 PostgreSQL
//! connections. `docs/internals/benchmarks.md` has the method and the results.

mod common;
#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../tests/serve/server.rs"]
mod server;

use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Duration, Instant};

use common::{Options, Spread};
use serde_json::json;
use server::{ADMIN, Server};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tollgate_test_support::postgres::PostgresServer;
use tollgate_test_support::redis::RedisServer;

fn get(resource: &str, what: &str) -> String {
    let body = json!({"what": what}).to_string();
    format!(
        "POST /v1/resources/{resource}/get HTTP/1.1\r\nhost: a\r\nauthorization: Bearer {ADMIN}\r\n\
         content-length: {}\r\n\r\n{body}",
        body.len()
    )
}

/// Says whether the answer was 200.
async fn exchange(
    stream: &mut BufReader<TcpStream>,
    request: &str,
    line: &mut String,
) -> std::io::Result<bool> {
    stream.write_all(request.as_bytes()).await?;
    let (mut is_ok, mut length) = (false, 0);
    loop {
        line.clear();
        if stream.read_line(line).await? <= 2 {
            break;
        }
        is_ok |= line.starts_with("HTTP/1.1 200");
        if let Some(digits) = line.strip_prefix("content-length: ") {
            length = digits.trim_end().parse().unwrap();
        }
    }
    stream.read_exact(&mut [0; 1024][..length]).await?;
    Ok(is_ok)
}

/// Each client sends one request after the other on its own connection. Gives the successes a
/// second, and the failures.
async fn load(server: &Server, request: &str, clients: usize, time: Duration) -> (f64, usize) {
    let (request, mut streams) = (Arc::<str>::from(request), Vec::new());
    for _ in 0..clients {
        streams.push(BufReader::with_capacity(
            1024,
            TcpStream::connect(&server.address).await.unwrap(),
        ));
    }
    let began = Instant::now();
    let client = |mut stream| {
        let request = request.clone();
        async move {
            let (mut done, mut line) = (0, String::new());
            while began.elapsed() < time {
                match exchange(&mut stream, &request, &mut line).await {
                    Ok(true) => done += 1,
                    _ => return (done, 1),
                }
            }
            (done, 0)
        }
    };
    let counts = streams
        .into_iter()
        .map(client)
        .collect::<JoinSet<(u32, usize)>>()
        .join_all()
        .await;
    let done: u32 = counts.iter().map(|(done, _)| done).sum();
    (
        f64::from(done) / began.elapsed().as_secs_f64(),
        counts.iter().map(|(_, failed)| failed).sum(),
    )
}

fn report(options: &Options, figures: serde_json::Value, text: String, met: bool) -> bool {
    match options.json {
        true => println!("{}", json!({"figures": figures, "met": met})),
        false => println!("{text}: {}", if met { "met" } else { "missed" }),
    }
    met
}

async fn redis(options: &Options) -> bool {
    let (redis, server) = (RedisServer::start(), Server::start("").await);
    redis.cli(&["set", "key", &"x".repeat(100)]);
    server
        .admin()
        .add("cache", &redis.url(), json!({"max": 16}))
        .await;
    let requests = [
        "GET /healthz HTTP/1.1\r\nhost: a\r\n\r\n".to_owned(),
        get("cache", "get key"),
    ];
    let mut rates = [Vec::new(), Vec::new()];
    for side in (0..options.rounds).flat_map(|round| [round % 2, 1 - round % 2]) {
        let (rate, failed) = load(&server, &requests[side], 64, Duration::from_secs(1)).await;
        assert_eq!(failed, 0);
        rates[side].push(rate);
    }
    let ratio = Spread::of_ratios(&rates[1], &rates[0]);
    let [healthz, get] = rates.map(Spread::of);
    let figures = json!({"healthz": healthz.median, "get": get.median, "ratio": ratio.median});
    let text =
        format!("a second: /healthz {healthz}, a Redis get {get}; ratio {ratio:.2}, at least 0.6");
    report(options, figures, text, ratio.median >= 0.6)
}

fn resident_mib(server: &Server) -> f64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", server.id())).unwrap();
    let kib = status
        .lines()
        .find_map(|line| line.strip_prefix("VmRSS:"))
        .unwrap();
    kib.trim_end_matches("kB").trim().parse::<f64>().unwrap() / 1024.0
}

async fn crowd(options: &Options) -> bool {
    const STEP: Duration = Duration::from_secs(10);
    let (postgres, server) = (PostgresServer::start(), Server::start("").await);
    server
        .admin()
        .add("db", &postgres.url(), json!({"max": 16}))
        .await;
    let watch = async {
        let (mut memory, mut most) = (Vec::new(), 0);
        for _ in 0..5 {
            tokio::time::sleep(STEP).await;
            memory.push(resident_mib(&server).round());
            most = most.max(postgres.connections());
        }
        (memory, most)
    };
    let request = get("db", "select 1");
    let ((rate, failed), (memory, most)) =
        tokio::join!(load(&server, &request, 5000, 6 * STEP), watch);
    let figures = json!({"rate": rate, "failed": failed, "connections": most, "mib": memory});
    let text = format!(
        "5,000 clients: {rate:.0} a second, {failed} failed, {most} connections, MiB every 10 s {memory:?}"
    );
    report(
        options,
        figures,
        text,
        failed == 0 && most <= 16 && memory[4] <= 1.05 * memory[1],
    )
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let options = Options::parse(&["redis", "crowd"], 9);
    rlimit::increase_nofile_limit(8192).unwrap();
    let met = [
        !options.wants("redis") || redis(&options).await,
        !options.wants("crowd") || crowd(&options).await,
    ];
    ExitCode::from(u8::from(met.contains(&false)))
}
