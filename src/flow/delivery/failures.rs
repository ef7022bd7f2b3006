//! What follows a failure: another try, a wait, the failure store, or the end of the flow.

use super::Delivery;
use crate::flow::bisect::{Bisect, Verdict};
use crate::flow::diagnosis::Diagnosis;
use crate::flow::failure::{Failure, reason};
use crate::flow::parcel::Stage;
use crate::flow::sink::Sink;
use crate::flow::waits::Halt;
use crate::flow::worker::Worker;
use crate::flow::{Parcel, Step, about, refused};
use crate::{Error, ErrorKind, Record, Result};

impl<S: Step> Delivery<'_, '_, S> {
    /// Acts on the failure of the bisection's group at `sink`, or else in the step.
    pub(super) async fn judge(
        &mut self,
        bisect: &mut Bisect,
        parcels: &[Parcel],
        stage: Stage,
        sink: Option<&Sink>,
        error: Error,
    ) -> Result<(), Halt> {
        let Worker {
            source,
            waits,
            broker,
            ..
        } = self.worker;
        let verdict = match Diagnosis::of(&error, sink.is_some()) {
            Diagnosis::Fatal => return Err(error.into()),
            Diagnosis::Refused => bisect.refuse(),
            passing => {
                source.loosen().await;
                // A server that has named a delay is not even pinged before its end.
                let is_up = match sink.filter(|_| error.retry_after().is_none()) {
                    Some(sink) => waits.until_up(broker, &sink.end.resource).await?,
                    None => true,
                };
                // A record that takes its server down each time is no outage.
                let felled = bisect.next().filter(|_| !is_up);
                let is_repeat = felled.is_some() && self.felled == felled;
                self.felled = felled;
                match passing {
                    Diagnosis::Unclear if is_up || is_repeat => bisect.strike(),
                    _ if is_up => Verdict::Pause,
                    _ => Verdict::Next,
                }
            }
        };
        match verdict {
            Verdict::Next => Ok(()),
            Verdict::Pause => waits.back_off(error).await,
            Verdict::Blame(at) => {
                self.fail(Failure::new(parcels[at].clone(), stage, reason(&error)))
                    .await
            }
            Verdict::Hopeless(at) => {
                let subject = format!(
                    "{} and the records after it all fail, so none is blamed (with `batch = 1` \
                     each would be)",
                    parcels[at].origin()
                );
                Err(about(subject, error).into())
            }
        }
    }

    /// Finds the first parcel of a refused group that is at fault, and commits nothing.
    pub(super) async fn first_refused(
        &mut self,
        group: &[Parcel],
        mut error: Error,
    ) -> (usize, String) {
        let (mut passes, mut fails) = (0, group.len());
        while fails - passes > 1 {
            let middle = passes + (fails - passes) / 2;
            let mut scope = self.scope();
            match self.worker.plan.to.put(&mut scope, &group[..middle]).await {
                Ok(()) => passes = middle,
                Err(found) if found.kind() == ErrorKind::Request => {
                    (fails, error) = (middle, found)
                }
                Err(_) => {
                    return (
                        passes,
                        format!("this record or a later one: {}", reason(&error)),
                    );
                }
            }
            let _ = scope.rollback().await;
        }
        // A refusal that comes only with the commit would otherwise be laid on the last parcel.
        let mut scope = self.scope();
        if fails > 1
            && self
                .worker
                .plan
                .to
                .put(&mut scope, &group[..fails])
                .await
                .is_ok()
        {
            let _ = scope.rollback().await;
            let subject = "this record or a later one of its batch";
            return (0, format!("{subject}: {}", reason(&error)));
        }
        (passes, reason(&error))
    }

    /// The error says why the failure store cannot take anything.
    pub(super) async fn reach_store(&mut self) -> Result<(), String> {
        match &self.worker.plan.failed {
            Some(_) if self.has_store => {}
            Some(store) => {
                let reached = self.worker.broker.ready(&store.end.resource).await;
                reached.map_err(unstored)?;
                let probe = [Parcel::new(Record::new())];
                store.probe(self.scope(), &probe).await.map_err(unstored)?;
                self.has_store = true;
            }
            None if self.worker.flow.is_replay => return Err("the replay ends here".to_owned()),
            None => return Err("with `failed` the flow would go on".to_owned()),
        }
        Ok(())
    }

    /// Notes a failure for the store, or stops the flow if there is none to take it.
    pub(super) async fn fail(&mut self, failure: Failure) -> Result<(), Halt> {
        (self.reach_store().await).map_err(|why| self.stop_at(&failure, &why))?;
        self.failures.push(failure);
        Ok(())
    }

    pub(super) fn stop_at(&mut self, failure: &Failure, why: &str) -> Halt {
        self.counts.failed += 1;
        kept(failure, why).into()
    }
}

pub(super) fn unstored(error: Error) -> String {
    format!("`failed` cannot take it: {error}")
}

pub(super) fn kept(failure: &Failure, why: &str) -> Error {
    refused(format!("{failure}\n  the source keeps it; {why}"))
}
