//! Waiting for something that sends no event, such as a server's own count.

use std::time::Duration;

use tokio::time::{sleep, timeout};

/// How long a test waits for what must happen. Only a failing test waits it out.
pub const PATIENCE: Duration = Duration::from_secs(30);

pub(crate) const POLL: Duration = Duration::from_millis(5);

/// Returns once `condition` holds, and panics naming `what` if it does not within [`PATIENCE`].
///
/// ```
/// # async fn example(relay: tollgate_test_support::Relay) {
/// tollgate_test_support::eventually("all are closed", async || relay.open() == 0).await;
/// # }
/// ```
pub async fn eventually(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    let holds = async {
        while !condition().await {
            sleep(POLL).await;
        }
    };
    let outcome = timeout(PATIENCE, holds).await;
    assert!(outcome.is_ok(), "waited {PATIENCE:?} in vain until {what}");
}
