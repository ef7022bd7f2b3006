//! What the figures of a run do not say by themselves.

use std::time::Duration;

use super::figures::{counted, time};
use crate::Cause;
use crate::load::drive::Load;
use crate::load::run::Run;

/// Unless `in_full`, it leaves out what every size of a sweep would repeat.
pub(super) fn about(run: &Run, load: Load, in_full: bool) -> Vec<String> {
    let (measured, pools) = (&run.measured, &run.pools);
    let mut notes = Vec::new();
    if run.interrupted {
        let unfinished = counted(measured.unfinished, "unfinished request");
        notes.push(format!(
            "stopped by Ctrl-C or SIGTERM; the figures leave out {unfinished}"
        ));
    }
    if in_full && measured.not_started > 0 {
        notes.push(format!(
            "fell behind --rate, with {} never started; a request waits while all callers are \
             busy (--concurrency is {})",
            counted(measured.not_started, "request"),
            load.callers
        ));
    }
    let median = run.ended().latency(0.5).unwrap_or_default();
    let matters = |lateness: &Duration| in_full && *lateness > median / 10;
    if let Some(lateness) = run.measured.totals.timer_lateness().filter(matters) {
        notes.push(format!(
            "latency counts from the intended start, so it includes the timer's lateness: {} on \
             average",
            time(lateness)
        ));
    }
    // The pool retries a failed connect while its callers wait, so no request need have failed.
    let worst = pools.iter().max_by_key(|pool| pool.connect_errors);
    // Those that a fault explains have only the relay's doing to tell.
    let worst =
        worst.filter(|_| (measured.impact.as_ref()).is_none_or(|one| one.recovery.is_none()));
    if let Some((pool, error)) =
        worst.and_then(|pool| Some((pool, pool.last_connect_error.as_ref()?)))
    {
        let failed = counted(pools.connect_errors(), "connect");
        notes.push(match pools.each.len() {
            1 => format!("{failed} failed, the last with: {error}"),
            _ => format!("{failed} failed, the last of {} with: {error}", pool.name),
        });
        notes.extend(remedy(pool.last_connect_cause).map(String::from));
    }
    if let Some((trouble, cause)) = &run.relay_trouble {
        notes.push(trouble.clone());
        notes.extend(remedy(*cause).map(String::from));
    }
    if pools.peak.is_none() {
        notes.push(
            "connections came and went too fast to follow, so their peak is the sum of each \
             pool's, which may be too high"
                .into(),
        );
    }
    notes
}

/// For the connect errors that are this machine's doing rather than the server's.
fn remedy(cause: Option<Cause>) -> Option<&'static str> {
    match cause? {
        Cause::OutOfPorts => Some(
            "this machine ran out of ephemeral ports, since a closed connection keeps its port \
             for about a minute; wait that long, then use fewer --requests or a --rate",
        ),
        Cause::OutOfFiles => {
            Some("the open-file limit was reached; raise it with `ulimit -n`, or lower --max")
        }
        _ => None,
    }
}
