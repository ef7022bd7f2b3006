//! Row locks that a lookup waits about 100 ms for, whenever it reaches the server.
//!
//! The clock picks one of 8 rows every 25 ms. Each is locked from before its turn until 100 ms after
//! the middle of that.

use std::time::{Duration, UNIX_EPOCH};

use tokio::runtime::Runtime;
use tokio::time::sleep;

use crate::{common, database};

pub const ROWS: i32 = 8;

/// With null for its argument, it takes the row whose turn it is.
pub const LOOKUP: &str = "select name from item where id = coalesce($1::int, \
    (floor(date_part('epoch', statement_timestamp()) * 40)::bigint % 8)::int) for key share";

/// Until the runtime is dropped.
pub fn hold(url: &str) -> Runtime {
    let runtime = common::runtime();
    for row in 0..ROWS {
        let client = runtime.block_on(database::connect(url));
        let lock = format!("begin; select from item where id = {row} for update");
        let turn = 25 * row as u128;
        runtime.spawn(async move {
            loop {
                until(turn + 175).await;
                client.batch_execute(&lock).await.unwrap();
                until(turn + 112).await;
                client.batch_execute("rollback").await.unwrap();
            }
        });
    }
    runtime
}

/// Waits for that millisecond of the rows' round.
async fn until(millis: u128) {
    let now = UNIX_EPOCH.elapsed().unwrap().as_millis();
    sleep(Duration::from_millis(
        ((millis + 200 - now % 200) % 200) as u64,
    ))
    .await;
}
