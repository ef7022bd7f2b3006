//! Each thread's memory of the slots that it returned last.
//!
//! Following a hint keeps a slot in one core's cache, and threads out of each other's way. A hint
//! lasts for one window only: otherwise every thread would keep a connection of its own from
//! expiring, however light the load.

use std::cell::Cell;

/// How many shelves a thread remembers at once.
const SHELVES: usize = 8;
const DEPTH: usize = 16;

/// A stack that forgets its oldest entries.
struct Hints {
    window: Cell<u64>,
    top: Cell<usize>,
    len: Cell<usize>,
    slots: [Cell<u32>; DEPTH],
}

thread_local! {
    static HINTS: [Hints; SHELVES] = const {
        [const {
            Hints {
                window: Cell::new(0),
                top: Cell::new(0),
                len: Cell::new(0),
                slots: [const { Cell::new(0) }; DEPTH],
            }
        }; SHELVES]
    };
}

// Neither function is inlined: from another crate, a thread-local costs an indirect call more.
#[inline(never)]
pub(super) fn push(shelf: usize, window: u64, slot: u32) {
    HINTS.with(|all| {
        let hints = &all[shelf % SHELVES];
        let kept = match hints.window.replace(window) == window {
            true => hints.len.get().min(DEPTH - 1),
            false => 0,
        };
        let top = hints.top.get().wrapping_add(1);
        hints.slots[top % DEPTH].set(slot);
        hints.top.set(top);
        hints.len.set(kept + 1);
    });
}

#[inline(never)]
pub(super) fn pop(shelf: usize, window: u64) -> Option<u32> {
    HINTS.with(|all| {
        let hints = &all[shelf % SHELVES];
        if hints.window.get() != window {
            return None;
        }
        hints.len.set(hints.len.get().checked_sub(1)?);
        let top = hints.top.replace(hints.top.get().wrapping_sub(1));
        Some(hints.slots[top % DEPTH].get())
    })
}
