//! Which commands, of any pool, have lately had a reply too large for a shared connection.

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

/// Of a command's text and its first argument, which have its key.
fn digest(request: &Request) -> u64 {
    let (mut hasher, first) = (DefaultHasher::new(), request.arguments().first());
    (request.what(), first.and_then(Value::as_str)).hash(&mut hasher);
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
