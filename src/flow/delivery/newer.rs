//! A batch's dealings with the [guard](crate::flow::replay) that keeps a replay off newer data.

use std::collections::HashSet;

use super::Delivery;
use crate::flow::failure::Failure;
use crate::flow::parcel::Stage;
use crate::flow::replay::{Turn, Verdict};
use crate::flow::waits::{Halt, may_pass};
use crate::flow::worker::Worker;
use crate::flow::{Parcel, Step};

impl<S: Step> Delivery<'_, '_, S> {
    /// In a replay, this leaves only the parcels that may be put, oldest first.
    pub(super) async fn begin_turn(&mut self, parcels: &mut Vec<Parcel>) -> Result<Turn, Halt> {
        let Worker {
            guard: Some(guard),
            waits,
            flow,
            once,
            ..
        } = self.worker
        else {
            return Ok(Turn::default());
        };
        let mut turn = guard.begin(parcels).await?;
        if !flow.is_replay {
            if let Some(once) = once.as_ref().filter(|_| flow.from.id.is_some()) {
                let mut ids = HashSet::new();
                let is_repeat = |one: &&Parcel| once.has(one.id) || !ids.insert(one.id);
                turn.repeats = parcels
                    .iter()
                    .filter(is_repeat)
                    .map(|one| one.stamp)
                    .collect();
            }
            return Ok(turn);
        }
        parcels.sort_by_key(|parcel| parcel.stamp);
        let verdicts = loop {
            match guard.judge(parcels).await {
                Ok(verdicts) => break verdicts,
                Err(error) if may_pass(&error) => waits.back_off(error).await?,
                Err(error) => return Err(error.into()),
            }
        };
        for (parcel, verdict) in std::mem::take(parcels).into_iter().zip(verdicts) {
            match verdict {
                Verdict::Due => parcels.push(parcel),
                Verdict::Superseded => self.counts.dropped += 1,
                Verdict::Kept(why) => self.fail(Failure::new(parcel, Stage::To, why)).await?,
            }
        }
        Ok(turn)
    }

    pub(super) async fn end_turn(&mut self, turn: Turn, parcels: &[Parcel]) -> Result<(), Halt> {
        match &mut self.worker.guard {
            Some(guard) => Ok(guard.end(turn, parcels, &mut self.failures).await?),
            None => Ok(()),
        }
    }
}
