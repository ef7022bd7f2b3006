//! What is known of the size of replies: which commands, of any pool, have lately had one too large
//! for a shared connection, and how large a pool's others may be.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::UNIX_EPOCH;

use crate::{Request, Value};

/// For how many seconds that is remembered.
const MEMORY: u64 = 60;

/// Each is the high half of a [`digest`], and the second when it is forgotten.
static COMMANDS: [AtomicU64; 256] = [const { AtomicU64::new(0) }; 256];

/// The last of those seconds, or 0 once it has been seen to pass.
static LAST: AtomicU64 = AtomicU64::new(0);

/// About the most bytes that the server is to hold for one shared connection. It builds the replies
/// to all that it has read at once, and they count towards its `maxmemory`.
const MOST_IN_FLIGHT: usize = 4 << 20;

/// Replies up to this size never reach that.
const SMALL: usize = MOST_IN_FLIGHT / 1024;

/// The largest recent reply to a pool's reads that could have shared, in KiB, and the second when
/// it is forgotten.
#[derive(Default)]
pub(super) struct ReplySizes(AtomicU64);

impl ReplySizes {
    fn largest(&self) -> u64 {
        let entry = self.0.load(Relaxed);
        match entry == 0 || entry & u64::from(u32::MAX) > seconds() {
            true => entry >> 32,
            false => self
                .0
                .compare_exchange(entry, 0, Relaxed, Relaxed)
                .map_or_else(|new| new >> 32, |_| 0),
        }
    }

    pub(super) fn note(&self, bytes: usize) {
        if bytes <= SMALL {
            return;
        }
        let (kib, largest) = ((bytes.min(MOST_IN_FLIGHT / 4) >> 10) as u64, self.largest());
        if 2 * kib >= largest {
            self.0
                .store(kib.max(largest) << 32 | (seconds() + MEMORY), Relaxed);
        }
    }

    /// How many commands may be in flight on a connection.
    pub(super) fn capacity(&self) -> usize {
        MOST_IN_FLIGHT / ((self.largest() as usize) << 10).max(SMALL)
    }
}

/// Of a command's text and its first argument, which have its key.
fn digest(request: &Request) -> u64 {
    let (mut hasher, first) = (DefaultHasher::new(), request.arguments().first());
    request.what().hash(&mut hasher);
    match first {
        Some(Value::Bytes(bytes)) => bytes.hash(&mut hasher),
        Some(Value::Int(number)) => number.hash(&mut hasher),
        other => other.and_then(Value::as_str).hash(&mut hasher),
    }
    hasher.finish()
}

fn seconds() -> u64 {
    UNIX_EPOCH.elapsed().unwrap_or_default().as_secs() & u64::from(u32::MAX)
}

pub(super) fn note(request: &Request) {
    let (digest, until) = (digest(request), seconds() + MEMORY);
    COMMANDS[digest as usize % COMMANDS.len()].store(digest >> 32 << 32 | until, Relaxed);
    LAST.store(until, Relaxed);
}

pub(super) fn was_large(request: &Request) -> bool {
    let last @ 1.. = LAST.load(Relaxed) else {
        return false;
    };
    let (digest, now) = (digest(request), seconds());
    if last <= now {
        let _ = LAST.compare_exchange(last, 0, Relaxed, Relaxed);
    }
    let entry = COMMANDS[digest as usize % COMMANDS.len()].load(Relaxed);
    entry >> 32 == digest >> 32 && entry & u64::from(u32::MAX) > now
}
