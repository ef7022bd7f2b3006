//! The order in which a scope's work is committed, acknowledged or undone.

use std::cmp::Reverse;

use super::member::{Member, Work};
use super::{OnFailure, Outcome};
use crate::pool::held::{Regime, Step};
use crate::{Error, ErrorKind, Result};

/// What a member's commit does. Nothing is consumed before every destination holds its data.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Role {
    Destination,
    /// A database with gets and puts: either may have taken rows away.
    Both,
    /// A database with gets only.
    Source,
}

fn role(member: &Member) -> Option<Role> {
    let Work { read, wrote, .. } = member.work;
    match (wrote, read && !member.acknowledges()) {
        _ if member.regime == Regime::Alone => None,
        (true, false) => Some(Role::Destination),
        (true, true) => Some(Role::Both),
        (false, true) => Some(Role::Source),
        (false, false) => None,
    }
}

/// Commits the members up to the role `last`. Within a role, data has most likely moved from the
/// one used first, so that one goes last.
async fn commit_in_order(
    members: &mut [&mut Member],
    last: Role,
    on_failure: OnFailure,
) -> Result<()> {
    members.sort_by_key(|member| (role(member), Reverse(member.work.since)));
    let mut outcome = Ok(());
    for member in members {
        let Some(role) = role(member).filter(|role| *role <= last) else {
            continue;
        };
        if outcome.is_err() && (on_failure, role) != (OnFailure::Keep, Role::Destination) {
            break;
        }
        outcome = outcome.and(member.step(Step::Commit).await);
    }
    outcome
}

/// Commits and acknowledges the work of members whose requests have all succeeded.
pub(super) async fn commit(members: &mut [&mut Member], on_failure: OnFailure) -> Result<()> {
    let mut outcome = commit_in_order(members, Role::Source, on_failure).await;
    if outcome.is_ok() {
        for member in members.iter_mut() {
            // The data is safe, so one failure is no reason to have other sources repeat theirs.
            if member.regime != Regime::Alone && member.work.is_some() {
                outcome = outcome.and(member.step(Step::Acknowledge).await);
            }
        }
    }
    outcome
}

/// After a failed request: commits the puts that succeeded, and gives the reads back. Says whether
/// all of those puts are kept.
pub(super) async fn keep(members: &mut [&mut Member]) -> bool {
    let mut whole = true;
    for member in members.iter_mut() {
        if member.work.wrote && member.regime != Regime::Alone {
            let _ = member.finish().await;
            whole &= member.step(Step::Undo).await.is_ok();
        }
    }
    // A database with gets may be the source of what was lost.
    let last = if whole { Role::Both } else { Role::Destination };
    let kept = commit_in_order(members, last, OnFailure::Keep).await;
    let _ = roll_back(members).await;
    whole && kept.is_ok()
}

pub(super) async fn roll_back(members: &mut [&mut Member]) -> Result<()> {
    let mut outcome = Ok(());
    for member in members {
        outcome = outcome.and(member.roll_back().await);
    }
    outcome
}

pub(super) fn forget(members: &mut [&mut Member]) {
    for member in members {
        member.forget();
    }
}

/// Adds to `error` what became of each member's work, in the order of their first requests.
pub(super) fn report(error: Error, members: &mut [&mut Member]) -> Error {
    members.sort_by_key(|member| member.work.since);
    let used = members.iter().filter(|member| member.work.since.is_some());
    let lines = used.map(|member| {
        let Work { read, wrote, .. } = member.work;
        let outcome = member.work.outcome.unwrap_or(Outcome::RolledBack);
        let remark = match (outcome, member.regime) {
            (Outcome::Committed, Regime::Alone) => " at once, outside any transaction",
            (Outcome::Committed, _) if read && wrote && member.acknowledges() => {
                ", but what it read may come again"
            }
            _ => "",
        };
        (member.name().to_string(), outcome, remark)
    });
    let error = error.with_outcomes(lines);
    match (error.outcomes().iter()).any(|(_, outcome)| *outcome == Outcome::Unknown) {
        true => (error.with_kind(ErrorKind::OutcomeUnknown)).with_retry_safe(false),
        false => error,
    }
}
