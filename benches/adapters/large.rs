//! The memory that a large file takes on its way in and out. `--mib N` sets its size. Linux only.

use std::fs;
use std::time::Instant;

use futures_util::stream;
use tollgate::{Adapter, Body, Request, Resource};

use crate::common::Options;
use crate::harness::broker;

const MIB: usize = 1 << 20;
const TARGET_MIB: f64 = 64.0;

pub async fn run(options: &Options) {
    let wanted = ["file", "ftp", "sftp"].map(|name| options.wants(name));
    if wanted.contains(&true) && !options.json {
        println!("\nThe process's peak resident memory; the target is under {TARGET_MIB} MiB\n");
        println!("| type | request | MiB/s | MiB before | MiB at the peak | target |");
        println!("|{}", " --- |".repeat(6));
    }
    #[cfg(feature = "file")]
    if options.wants("file") {
        let folder = tempfile::tempdir().unwrap();
        let url = format!("file:{}", folder.path().display());
        through(tollgate::file::File::default(), url, options).await;
    }
    #[cfg(feature = "ftp")]
    if options.wants("ftp") {
        let server = tollgate_test_support::ftp::FtpServer::start(&[]);
        through(tollgate::ftp::Ftp::default(), server.url(), options).await;
    }
    #[cfg(feature = "sftp")]
    if options.wants("sftp") {
        let server = tollgate_test_support::sftp::SftpServer::start();
        let url = server.url(server.port());
        through(tollgate::sftp::Sftp::default(), url, options).await;
    }
}

/// Each MiB of the file has its own number in it, so that one out of place shows.
fn piece(number: usize) -> Vec<u8> {
    number.to_be_bytes().repeat(MIB / size_of::<usize>())
}

async fn through<A: Adapter>(adapter: A, url: String, options: &Options) {
    let broker = broker(adapter, Resource::new(url)).await;
    broker.ready(A::NAME).await.unwrap();
    let put = async {
        let pieces = (0..options.mib).map(|number| Ok::<_, tollgate::Error>(piece(number)));
        let request = Request::new("large").body(Body::from_stream(stream::iter(pieces)));
        broker.put(A::NAME, request).await.unwrap();
    };
    measure(A::NAME, "put", options, put).await;
    let get = async {
        let mut reply = broker.get(A::NAME, "large").await.unwrap();
        let (mut held, mut number) = (Vec::new(), 0);
        while let Some(item) = reply.next().await {
            held.extend(item.unwrap().into_bytes().unwrap());
            while held.len() >= MIB {
                assert!(held[..MIB] == piece(number), "MiB {number} differs");
                held.drain(..MIB);
                number += 1;
            }
        }
        assert_eq!((number, held.len()), (options.mib, 0));
    };
    measure(A::NAME, "get", options, get).await;
}

async fn measure(name: &str, op: &str, options: &Options, work: impl Future<Output = ()>) {
    // This makes the kernel forget the peak so far.
    fs::write("/proc/self/clear_refs", "5").expect("Linux's /proc");
    let (before, began) = (peak_mib(), Instant::now());
    work.await;
    let speed = options.mib as f64 / began.elapsed().as_secs_f64();
    let (request, peak) = (format!("{op} {} MiB", options.mib), peak_mib());
    if options.json {
        let row = serde_json::json!({
            "scenario": name,
            "request": request,
            "mib_per_second": speed,
            "before_mib": before,
            "peak_mib": peak,
        });
        println!("{row}");
    } else {
        let verdict = if peak < TARGET_MIB { "met" } else { "missed" };
        println!("| `{name}` | {request} | {speed:.0} | {before:.1} | {peak:.1} | {verdict} |");
    }
}

fn peak_mib() -> f64 {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
    let kib = line.unwrap().trim_end_matches("kB").trim();
    kib.parse::<f64>().unwrap() / 1024.0
}
