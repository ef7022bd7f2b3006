//! Logging that cannot hurt its caller.

use std::panic::{AssertUnwindSafe, catch_unwind};

use tokio::runtime::Handle;

use super::samples::ProcessCounter;
use crate::telemetry;

/// `log!(warn, ...)` is `tracing::warn!(...)`, outside any span. If the subscriber panics, the
/// line is dropped and counted.
#[macro_export]
macro_rules! log {
    ($level:ident, $($event:tt)+) => {
        $crate::log::write_line(matches!(stringify!($level), "warn" | "error"), || {
            ::tracing::$level!(parent: None, $($event)+)
        })
    };
}

/// What [`log!`](crate::log!) runs its line in.
///
/// A runtime that ends drops its tasks in any order, so the last to run see faults that are none.
pub fn write_line(is_fault: bool, log: impl FnOnce()) {
    if is_fault && runtime_is_ending() {
        return;
    }
    if catch_unwind(AssertUnwindSafe(log)).is_err() {
        count_dropped(1);
    }
}

/// Adds to `tollgate_log_lines_dropped_total`.
pub fn count_dropped(lines: u64) {
    telemetry::count(ProcessCounter::LogLineDropped, lines);
}

/// Such a runtime cancels a task as it is spawned.
fn runtime_is_ending() -> bool {
    Handle::try_current().is_ok_and(|runtime| {
        let task = runtime.spawn(std::future::pending::<()>());
        let cancelled = task.is_finished();
        task.abort();
        cancelled
    })
}
