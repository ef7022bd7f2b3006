//! The end of a connection whose client may still be sending.

use std::future::poll_fn;
use std::pin::Pin;
use std::time::Duration;

use tokio::io::{AsyncRead, ReadBuf};
use tokio::time::timeout;

const MOST_BYTES: usize = 1 << 30;

/// A client that sends nothing for this long has had the time to read its answer.
const SILENCE: Duration = Duration::from_secs(5);

/// Discards what the client still sends after HTTP has `ended`. Closing with that unread resets
/// the connection, and a client that writes its whole request first never sees why it was refused.
/// The caller limits the time.
pub(crate) async fn linger(ended: hyper::Result<()>, mut stream: impl AsyncRead + Unpin) {
    // A head that cannot be parsed is answered too. After any other failure, there is no answer.
    if ended.is_err_and(|error| !error.is_parse()) {
        return;
    }
    let (mut buffer, mut discarded) = (vec![0; 16 * 1024], 0);
    while discarded < MOST_BYTES {
        let mut buffer = ReadBuf::new(&mut buffer);
        let read = poll_fn(|cx| Pin::new(&mut stream).poll_read(cx, &mut buffer));
        match timeout(SILENCE, read).await {
            Ok(Ok(())) if !buffer.filled().is_empty() => discarded += buffer.filled().len(),
            _ => return,
        }
    }
}
