//! Logs that fail, and logs that should not be written.

use std::sync::{Arc, Mutex};

use metrics_exporter_prometheus::PrometheusBuilder;
use tokio::time::sleep;

use super::fake::{Act, Call, Fake};
use super::rig::*;
use crate::ErrorKind;

#[tokio::test(start_paused = true)]
async fn a_subscriber_that_panics_costs_its_lines_and_nothing_else() {
    let recorder = PrometheusBuilder::new().build_recorder();
    let _installed = metrics::set_default_local_recorder(&recorder);
    LOG_PANICS.set(true);
    let rig = Rig::start(db().leak_after(SECOND)).await;
    rig.broker.add("other", db().min(1)).await.unwrap();
    rig.server
        .next(Call::Connect, Act::Fail(ErrorKind::Connection));
    let held = rig.lease().await;
    sleep(2 * SECOND).await;
    held.discard();
    rig.broker.update("db", db()).await.unwrap();
    rig.broker.remove("other").await.unwrap();
    rig.broker.get("db", "read").await.unwrap();
    assert_eq!(rig.stats().restarts.values().sum::<u64>(), 0);
    rig.finish().await;

    let scrape = recorder.handle().render();
    let dropped = (scrape.lines())
        .find_map(|line| line.strip_prefix("tollgate_log_lines_dropped_total "))
        .unwrap();
    assert!(dropped.parse::<u64>().unwrap() >= 10, "{dropped}");
}

#[test]
fn a_program_that_ends_without_a_shutdown_logs_nothing() {
    let logged = Arc::new(Mutex::new(String::new()));
    for _ in 0..40 {
        let logged = logged.clone();
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(4)
            .enable_time()
            .on_thread_stop(move || logged.lock().unwrap().push_str(&log()))
            .build()
            .unwrap();
        runtime.block_on(async {
            drop(
                Rig::on(Fake::default(), db().max(50))
                    .await
                    .leases(50)
                    .await,
            )
        });
    }
    let logged = logged.lock().unwrap();
    assert!(logged.contains("opened"));
    let loud = Vec::from_iter(logged.lines().filter(|line| !line.contains("DEBUG")));
    assert_eq!(loud, [""; 0]);
}
