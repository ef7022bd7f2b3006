//! Closing a connection, and waiting until its session is over.

use std::time::{Duration, Instant};

use futures_util::FutureExt;
use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Opts};
use tokio::time::sleep;

use super::Connection;

pub(super) async fn close(mut connection: Connection) {
    if connection.is_usable() && !connection.has_unread_result() {
        return release(connection.conn).await;
    }
    let (id, options) = (connection.id(), connection.opts().clone());
    // Dropped, the driver would read an unread result to its end in a task of its own.
    connection.conn.disconnect().now_or_never();
    if !connection.ended {
        let instance = &connection.server.instance;
        if let Err(error) = kill(options, id, instance, connection.opened).await {
            tracing::debug!(session = id, %error, "could not end an abandoned request");
        }
    }
}

/// After a `QUIT` the driver does not wait for the server. This has the server close first.
async fn release(mut conn: Conn) {
    if conn.query_drop("ROLLBACK RELEASE").await.is_ok() {
        let _ = conn.ping().await;
    }
    let _ = conn.disconnect().await;
}

/// Ends a session from a second one. A server goes on with a request, and keeps its locks, when
/// the client merely goes away.
async fn kill(options: Opts, id: u32, instance: &str, opened: Instant) -> mysql_async::Result<()> {
    let mut conn = Conn::new(options).await?;
    let age = opened.elapsed().as_secs();
    let reached = "SELECT CONCAT(@@hostname, ':', @@port)";
    let reached: Option<Option<String>> = conn.query_first(reached).await?;
    let uptime = "SHOW GLOBAL STATUS LIKE 'Uptime'";
    let uptime: Option<(String, String)> = conn.query_first(uptime).await?;
    let uptime = uptime.and_then(|(_, seconds)| seconds.parse::<u64>().ok());
    // On another server, or after a restart, the id is someone else's.
    if reached.flatten().as_deref() == Some(instance) && uptime >= Some(age) {
        let mut pause = Duration::from_millis(1);
        // It is refused once the id is unknown.
        while conn.query_drop(format!("KILL {id}")).await.is_ok() {
            sleep(pause).await;
            pause = (pause * 2).min(Duration::from_millis(200));
        }
    }
    release(conn).await;
    Ok(())
}
