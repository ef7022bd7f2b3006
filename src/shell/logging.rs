//! Everything that goes to stderr: events, notes and panics. One thread writes them, so a stderr
//! that is closed, full or unread costs lines and nothing else.

use std::backtrace::{Backtrace, BacktraceStatus};
use std::collections::VecDeque;
use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use parking_lot::{Condvar, Mutex};
use tollgate_actors::log::count_dropped;
use tracing::{Level, Metadata};
use tracing_subscriber::EnvFilter;
use tracing_subscriber::fmt::writer::MakeWriterExt;

/// The most bytes that wait to be written.
const BACKLOG: usize = 1 << 20;

/// A stderr that takes nothing for this long counts as unread: events are dropped, and the end of
/// the process does not wait for it.
const UNREAD_AFTER: Duration = Duration::from_secs(1);

/// How long a note waits to be written, so that it keeps its place among other output.
const NOTE_WAIT: Duration = Duration::from_millis(100);

/// How long the end of the process waits for a stderr that is read slowly.
const LAST_WAIT: Duration = Duration::from_secs(5);

static QUEUE: Mutex<Queue> = Mutex::new(Queue {
    texts: VecDeque::new(),
    bytes: 0,
    writing_since: None,
});
/// While this is set, only warnings and errors are logged.
pub(super) static QUIET: AtomicBool = AtomicBool::new(false);
static IS_JSON: AtomicBool = AtomicBool::new(false);
static QUEUED: Condvar = Condvar::new();
static EMPTIED: Condvar = Condvar::new();

struct Queue {
    texts: VecDeque<Vec<u8>>,
    /// Those of `texts`, and of the one that is being written.
    bytes: usize,
    writing_since: Option<Instant>,
}

impl Queue {
    fn stuck_for(&self) -> Duration {
        (self.writing_since).map_or(Duration::ZERO, |since| since.elapsed())
    }
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum LogFormat {
    Text,
    /// One object on each line
    Json,
}

/// Dropping it waits for the last lines.
pub struct Logging(());

impl Logging {
    /// `usual` is the filter when neither `-v` nor `RUST_LOG` gives one.
    pub fn start(verbose: u8, usual: &str, format: LogFormat) -> io::Result<Self> {
        IS_JSON.store(format == LogFormat::Json, Relaxed);
        (thread::Builder::new().name("stderr".into())).spawn(write_queue)?;
        std::panic::set_hook(Box::new(|panic| {
            let (thread, trace) = (thread::current(), Backtrace::capture());
            let mut text = format!("thread '{}' {panic}\n", thread.name().unwrap_or("unnamed"));
            if trace.status() == BacktraceStatus::Captured {
                text += &trace.to_string();
            }
            write_note(text);
        }));
        // Only our own events: a driver's debug log may show the statements' arguments.
        let filter = match verbose {
            0 => {
                EnvFilter::builder().parse_lossy(std::env::var("RUST_LOG").unwrap_or(usual.into()))
            }
            1 => EnvFilter::new("warn,tollgate=debug"),
            _ => EnvFilter::new("warn,tollgate=trace"),
        };
        let is_shown = |event: &Metadata<'_>| *event.level() <= Level::WARN || !QUIET.load(Relaxed);
        // A program that builds the command may have a subscriber of its own.
        let subscriber = tracing_subscriber::fmt()
            .with_env_filter(filter)
            .with_writer((|| Events).with_filter(is_shown))
            .with_ansi(false)
            .log_internal_errors(false);
        let _ = match format {
            LogFormat::Text => subscriber.try_init(),
            LogFormat::Json => subscriber
                .json()
                .flatten_event(true)
                .with_span_list(false)
                .try_init(),
        };
        Ok(Self(()))
    }
}

impl Drop for Logging {
    fn drop(&mut self) {
        flush(UNREAD_AFTER, LAST_WAIT);
    }
}

/// The subscriber writes each event whole, in one call.
struct Events;

impl Write for Events {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        push(event.to_vec(), UNREAD_AFTER);
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Writes whole lines that are meant for the user. Unlike events, they stay queued for a pager.
pub(super) fn write_note(mut text: String) {
    if IS_JSON.load(Relaxed) {
        let level = match text.split([':', ' ']).next() {
            Some("error" | "thread") => Level::ERROR,
            Some("warning") => Level::WARN,
            _ => Level::INFO,
        };
        let time = humantime::format_rfc3339_micros(SystemTime::now()).to_string();
        let line = serde_json::json!({"timestamp": time, "level": level.as_str(), "message": text.trim_end(), "target": "tollgate"});
        text = format!("{line}\n");
    }
    push(text.into_bytes(), Duration::MAX);
    flush(NOTE_WAIT, NOTE_WAIT);
}

fn push(text: Vec<u8>, unless_stuck_for: Duration) {
    let mut queue = QUEUE.lock();
    if queue.bytes >= BACKLOG || queue.stuck_for() >= unless_stuck_for {
        drop(queue);
        return count_dropped(1);
    }
    queue.bytes += text.len();
    queue.texts.push_back(text);
    QUEUED.notify_one();
}

/// Waits until all is written, one write has been `stuck` that long, or `limit` has passed.
fn flush(stuck: Duration, limit: Duration) {
    let (began, mut queue) = (Instant::now(), QUEUE.lock());
    loop {
        let left = stuck.saturating_sub(queue.stuck_for());
        let left = left.min(limit.saturating_sub(began.elapsed()));
        if queue.bytes == 0 || left.is_zero() {
            return;
        }
        EMPTIED.wait_for(&mut queue, left);
    }
}

fn write_queue() {
    let mut waiting = QUEUE.lock();
    loop {
        let Some(text) = waiting.texts.pop_front() else {
            EMPTIED.notify_all();
            QUEUED.wait(&mut waiting);
            continue;
        };
        waiting.writing_since = Some(Instant::now());
        drop(waiting);
        if io::stderr().write_all(&text).is_err() {
            count_dropped(1);
        }
        waiting = QUEUE.lock();
        waiting.writing_since = None;
        waiting.bytes -= text.len();
    }
}
