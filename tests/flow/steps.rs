//! A program's own code in a flow.

use std::sync::{Arc, Mutex};

use tollgate::flow::{Counts, Decision, Next, Output, Parcel, Put, State, Status, Step};
use tollgate::{Broker, Error, ErrorKind, Record, Result};
use tollgate_test_support::eventually;

use crate::rig::{FAILED, FROM, Rig, TO, csv, ids, until};

/// Writes down each call, and misbehaves where it is told to.
#[derive(Clone, Default)]
struct Witness {
    log: Arc<Mutex<Vec<String>>>,
    /// A call, and what to do the first time that it comes.
    cues: Vec<(&'static str, &'static str)>,
}

impl Witness {
    fn on(cues: &[(&'static str, &'static str)]) -> Self {
        Self {
            cues: cues.to_vec(),
            ..Self::default()
        }
    }

    fn see(&mut self, call: String) -> &'static str {
        let cue = self.cues.iter().position(|cue| cue.0 == call);
        self.log.lock().unwrap().push(call);
        let deed = cue.map_or("", |at| self.cues.remove(at).1);
        assert_ne!(deed, "panic", "on cue");
        deed
    }

    fn log(&self) -> String {
        self.log.lock().unwrap().join(", ")
    }

    async fn run(&self, rig: &Rig) -> Result<Status> {
        let (broker, flow) = rig.open().await;
        flow.start(&broker, self.clone()).wait().await
    }
}

fn id(parcel: &Parcel) -> &str {
    parcel
        .record()
        .unwrap()
        .get("id")
        .unwrap()
        .as_str()
        .unwrap()
}

fn error(deed: &str) -> Result<()> {
    let kind = match deed {
        "refuse" => ErrorKind::Request,
        "outage" => ErrorKind::Connection,
        "abort" => ErrorKind::Stopped,
        _ => return Ok(()),
    };
    Err(Error::new(kind, deed))
}

impl Step for Witness {
    async fn start(&mut self, _: &Broker) -> Result<()> {
        error(self.see("start".into()))
    }

    async fn process(&mut self, parcel: Parcel) -> Result<Output> {
        match self.see(id(&parcel).into()) {
            "stop" => Ok(Output::from(parcel).and_stop()),
            "drop" => Ok(Output::default()),
            "double" => Ok(Output::from_iter([parcel.clone(), parcel])),
            deed => error(deed).map(|()| parcel.into()),
        }
    }

    async fn after_put(&mut self, put: Put<'_>) -> Next {
        let outcome = if put.error.is_some() {
            "refused"
        } else {
            "put"
        };
        match self.see(format!(
            "{outcome} {}",
            put.parcels.iter().map(id).collect::<String>()
        )) {
            "stop" => Next::Stop,
            _ => Next::Continue,
        }
    }

    async fn before_commit(&mut self, batch: Counts) -> Decision {
        match self.see(format!("commit {}/{}", batch.delivered, batch.read)) {
            "again" => Decision::RollBack,
            "stop" => Decision::RollBackAndStop,
            _ => Decision::Commit,
        }
    }

    async fn shutdown(&mut self) {
        self.see("shutdown".into());
    }
}

fn three(bad: &[i64]) -> Rig {
    let rig = Rig::new();
    rig.drop_in("a.csv", csv(1..=3, bad));
    rig.flow(&[
        FROM,
        TO,
        FAILED,
        "batch = 2",
        "batch_time = '1h'",
        "attempts = 2",
    ]);
    rig
}

#[tokio::test]
async fn a_step_is_started_first_hears_each_put_and_commit_and_is_shut_down_last() {
    let (rig, step) = (three(&[1]), Witness::default());
    step.run(&rig).await.unwrap();
    assert_eq!(
        step.log(),
        "start, 1, 2, refused 12, refused 1, put 2, commit 1/2, 3, put 3, commit 1/1, shutdown"
    );
}

#[tokio::test]
async fn a_step_is_shut_down_once_whatever_happens_and_the_source_keeps_the_rest() {
    for (cue, cause) in [
        (("start", "refuse"), "import: refuse"),
        (("start", "panic"), "on cue"),
        (("2", "abort"), "import: abort"),
        (("put 12", "panic"), "on cue"),
        (("commit 2/2", "panic"), "on cue"),
    ] {
        let (rig, step) = (three(&[]), Witness::on(&[cue]));
        let error = step.run(&rig).await.unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
        assert!(
            step.log().ends_with(&format!("{}, shutdown", cue.0)),
            "{}",
            step.log()
        );
        assert_eq!((rig.ids(), rig.files("inbox").len()), (vec![], 1));
    }
}

#[tokio::test]
async fn dropping_the_handle_stops_the_flow_and_shuts_the_step_down() {
    let (rig, step) = (three(&[]), Witness::default());
    let (broker, flow) = rig.open().await;
    let running = flow.exit_if_empty(false).start(&broker, step.clone());
    until(&running, State::Idle).await;
    drop(running);
    eventually("the shutdown", async || {
        step.log().ends_with("1/1, shutdown")
    })
    .await;
}

#[tokio::test]
async fn a_step_drops_multiplies_refuses_and_waits() {
    let rig = three(&[]);
    rig.drop_in("b.csv", csv(4..=5, &[]));
    let outage = ("3", "outage");
    let cues = [
        ("1", "drop"),
        ("2", "double"),
        outage,
        outage,
        ("4", "refuse"),
        ("5", "panic"),
    ];
    let counts = Witness::on(&cues).run(&rig).await.unwrap().counts;
    assert_eq!(
        [counts.read, counts.delivered, counts.failed, counts.dropped],
        [5, 3, 2, 1]
    );
    assert_eq!(rig.ids(), [2, 2, 3]);
    let rejected = rig.rejected();
    assert_eq!(
        [&rejected[0]["stage"], &rejected[0]["reason"]],
        ["step", "refuse"]
    );
    assert!(
        rejected[1]["reason"]
            .as_str()
            .unwrap()
            .starts_with("a panic: ")
    );
}

#[tokio::test]
async fn a_step_or_the_callback_of_a_put_ends_the_flow_after_its_batch() {
    for cue in ["1", "put 12"] {
        let rig = three(&[]);
        Witness::on(&[(cue, "stop")]).run(&rig).await.unwrap();
        assert_eq!(rig.ids(), [1, 2]);
        Witness::default().run(&rig).await.unwrap();
        assert_eq!(rig.ids(), [1, 2, 3]);
    }
}

#[tokio::test]
async fn a_batch_that_is_rolled_back_is_read_again_but_not_for_ever() {
    let (rig, step) = (three(&[]), Witness::on(&[("commit 1/1", "again")]));
    assert_eq!(step.run(&rig).await.unwrap().counts.read, 3);
    assert!(
        step.log()
            .ends_with("2/2, 3, put 3, commit 1/1, 3, put 3, commit 1/1, shutdown")
    );
    assert_eq!(rig.ids(), ids(1..=3));

    let (rig, again) = (three(&[]), ("commit 2/2", "again"));
    let error = Witness::on(&[again; 2])
        .run(&rig)
        .await
        .unwrap_err()
        .to_string();
    assert_eq!(
        error,
        "import: the step has rolled its batch back 2 times in a row"
    );
}

#[tokio::test]
async fn a_rollback_that_stops_leaves_nothing_at_the_destination_or_in_failed() {
    let rig = three(&[1]);
    let status = Witness::on(&[("commit 1/2", "stop")])
        .run(&rig)
        .await
        .unwrap();
    assert_eq!(
        (status.state, status.counts),
        (State::Finished, Counts::default())
    );
    assert_eq!(
        (
            rig.ids().len(),
            rig.rejected().len(),
            rig.files("inbox").len()
        ),
        (0, 0, 1)
    );
}

#[tokio::test]
async fn a_function_is_a_step_and_can_turn_bytes_into_records() {
    let rig = Rig::new();
    rig.drop_in("a.csv", "seven");
    let from = FROM.replace(" }", r#", format = "bytes" }"#);
    let (broker, flow) = rig.flow(&[&from, TO]).open().await;
    let measure = |parcel: Parcel| async move {
        assert_eq!(parcel.metadata()["file_name"], "a.csv");
        let record = Record::new().with("id", parcel.bytes().unwrap().len() as i64);
        Ok(parcel.with_record(record).into())
    };
    flow.start(&broker, measure).wait().await.unwrap();
    assert_eq!(rig.ids(), [5]);
}
