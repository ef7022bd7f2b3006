//! The order in which a scope's work is committed, acknowledged or undone.

use std::cmp::Reverse;

use super::connection::TransactionMode;
use super::participant::{Participant, Work};
use crate::contract::adapter::erased::TransactionCall;
use crate::{Error, ErrorKind, OnFailure, Outcome, Result};

/// What a participant's commit does. Nothing is consumed before every destination holds its data.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum CommitOrder {
    Destination,
    /// A database with gets and puts: either may have taken rows away.
    Both,
    /// The same, where a get is known to have.
    BothAndTook,
    /// A database with gets only.
    Source,
}

fn commit_order(participant: &Participant) -> Option<CommitOrder> {
    let Work { read, wrote, .. } = participant.work;
    match (wrote, read && !participant.acknowledges()) {
        _ if participant.mode == TransactionMode::None => None,
        (true, false) => Some(CommitOrder::Destination),
        (true, true) if participant.work.took => Some(CommitOrder::BothAndTook),
        (true, true) => Some(CommitOrder::Both),
        (false, true) => Some(CommitOrder::Source),
        (false, false) => None,
    }
}

/// Refuses work that no order of commits can keep from losing rows.
pub(super) fn check(participants: &[&mut Participant]) -> Result<()> {
    let both = participants.iter().filter(|one| one.work.took_and_wrote());
    for (earlier, participant) in both.enumerate() {
        let cause = match earlier {
            _ if participant.work.has_taken_unread_rows() => {
                "committing its puts would also take away rows that its bursts have not handed out; \
                 read them all before one commit, or put to a second resource"
            }
            0 => continue,
            _ => {
                "gets have taken rows from two databases that also have puts, so the first to commit \
                 could lose its rows; use a scope for each"
            }
        };
        return Err(Error::new(ErrorKind::Request, cause).at(participant.name()));
    }
    Ok(())
}

/// Commits the participants up to `last`. Among equals, data has most likely moved from the
/// one used first, so that one goes last.
async fn commit_in_order(
    participants: &mut [&mut Participant],
    last: CommitOrder,
    on_failure: OnFailure,
) -> Result<()> {
    participants
        .sort_by_key(|participant| (commit_order(participant), Reverse(participant.work.since)));
    let mut outcome = Ok(());
    for participant in participants {
        let Some(commit_order) =
            commit_order(participant).filter(|commit_order| *commit_order <= last)
        else {
            continue;
        };
        if outcome.is_err()
            && (on_failure, commit_order) != (OnFailure::Keep, CommitOrder::Destination)
        {
            break;
        }
        outcome = outcome.and(participant.call(TransactionCall::Commit).await);
    }
    outcome
}

/// Commits and acknowledges the work of participants whose requests have all succeeded.
pub(super) async fn commit(
    participants: &mut [&mut Participant],
    on_failure: OnFailure,
) -> Result<()> {
    let mut outcome = commit_in_order(participants, CommitOrder::Source, on_failure).await;
    if outcome.is_ok() {
        for participant in participants.iter_mut() {
            // The data is safe, so one failure is no reason to have other sources repeat theirs.
            if participant.mode != TransactionMode::None && participant.work.is_some() {
                outcome = outcome.and(participant.call(TransactionCall::Acknowledge).await);
            }
        }
    }
    outcome
}

/// After a failed request: commits the puts that succeeded, and gives the reads back. Says whether
/// all of those puts are kept.
pub(super) async fn keep(participants: &mut [&mut Participant]) -> bool {
    let mut whole = true;
    for participant in participants.iter_mut() {
        if participant.work.wrote && participant.mode != TransactionMode::None {
            let _ = participant.finish().await;
            whole &= participant.call(TransactionCall::Undo).await.is_ok();
            // The put that failed may have carried the rows.
            whole &= !participant.work.took;
        }
    }
    // A database with gets may be the source of what was lost.
    let last = if whole {
        CommitOrder::Both
    } else {
        CommitOrder::Destination
    };
    let kept = commit_in_order(participants, last, OnFailure::Keep).await;
    let _ = roll_back(participants).await;
    whole && kept.is_ok()
}

pub(super) async fn roll_back(participants: &mut [&mut Participant]) -> Result<()> {
    let mut outcome = Ok(());
    for participant in participants {
        outcome = outcome.and(participant.roll_back().await);
    }
    outcome
}

pub(super) fn forget(participants: &mut [&mut Participant]) {
    for participant in participants {
        participant.forget();
    }
}

/// Adds to `error` what became of each participant's work, in the order of their first requests.
pub(super) fn report(error: Error, participants: &mut [&mut Participant]) -> Error {
    participants.sort_by_key(|participant| participant.work.since);
    let used = participants
        .iter()
        .filter(|participant| participant.work.since.is_some());
    let lines = used.map(|participant| {
        let Work { read, wrote, .. } = participant.work;
        let outcome = participant.work.outcome.unwrap_or(Outcome::RolledBack);
        let remark = match (outcome, participant.mode) {
            (Outcome::Committed, TransactionMode::None) => " at once, outside any transaction",
            (Outcome::Committed, _) if read && wrote && participant.acknowledges() => {
                ", but what it read may come again"
            }
            _ => "",
        };
        (participant.name().to_string(), outcome, remark)
    });
    let error = error.with_outcomes(lines);
    match (error.outcomes().iter()).any(|(_, outcome)| *outcome == Outcome::Unknown) {
        true => (error.with_kind(ErrorKind::OutcomeUnknown)).with_retry_safe(false),
        false => error,
    }
}
