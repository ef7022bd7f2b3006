//! What is remembered of the rows that have left the window. No I/O.

use serde::{Deserialize, Serialize};

use super::position::{Position, between};
use crate::Value;
use crate::flow::source::table::ordered::Range;

const MOST_GAPS: usize = 1000;

/// The last two counts are kept, which bounds what it costs to count again.
const ROWS_OF_A_COUNT: u64 = 500_000;

/// The ids between two others, or before the first, that no delivered row had. They are in order.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Gaps(Vec<(Option<i64>, i64)>);

impl Gaps {
    /// Notes those that `ids`, which are in order and above all gaps, leave after `after`.
    pub(super) fn extend(&mut self, mut after: Option<i64>, ids: impl Iterator<Item = i64>) {
        for id in ids {
            self.0.extend(gap(after.replace(id), id));
        }
        self.trim();
    }

    /// Hears of a row in a gap.
    pub(super) fn fill(&mut self, id: i64) {
        let at = self.0.partition_point(|(_, before)| *before <= id);
        if let Some(&(after, before)) = self.0.get(at).filter(|(after, _)| *after < Some(id)) {
            let halves = [gap(after, id), gap(Some(id), before)];
            self.0.splice(at..=at, halves.into_iter().flatten());
        }
    }

    pub(super) fn trim(&mut self) {
        self.0.drain(..self.0.len().saturating_sub(MOST_GAPS));
    }

    pub(super) fn ranges(&self) -> Vec<Range> {
        let range = |&(after, before): &(Option<i64>, i64)| {
            let bounds = [(">", after), ("<", Some(before))].into_iter();
            (bounds.filter_map(|(sign, id)| Some((sign, vec![Value::Int(id?)])))).collect()
        };
        self.0.iter().map(range).collect()
    }
}

fn gap(after: Option<i64>, before: i64) -> Option<(Option<i64>, i64)> {
    (after.is_none_or(|after| after.abs_diff(before) > 1)).then_some((after, before))
}

/// How many rows were delivered after each of some positions, up to the next. If the source has
/// more there, one has come too late.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Counts(Vec<(Option<Position>, u64)>);

impl Counts {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Hears of rows after `floor`.
    pub(super) fn extend(&mut self, floor: Option<Position>, rows: u64) {
        match self.0.last_mut() {
            Some((_, count)) if *count < ROWS_OF_A_COUNT => *count += rows,
            _ => self.0.push((floor, rows)),
        }
        self.0.drain(..self.0.len().saturating_sub(2));
    }

    /// Hears of a row in a gap.
    pub(super) fn fill(&mut self, id: i64) {
        let is_before = |after: &Option<Position>| after.as_ref().and_then(Position::id) < Some(id);
        if let Some((_, count)) = self.0.iter_mut().rfind(|(after, _)| is_before(after)) {
            *count += 1;
        }
    }

    pub(super) fn ranges(&self, floor: Option<&Position>) -> Vec<Range> {
        let starts = self.0.iter().map(|(after, _)| after.as_ref());
        let pairs = starts.clone().zip(starts.skip(1).chain([floor]));
        pairs.map(|(after, last)| between(after, last)).collect()
    }

    /// By how many rows `found`, which has a count for each range, exceeds them.
    pub(super) fn surplus(&self, found: &[u64]) -> u64 {
        let pairs = self.0.iter().zip(found);
        (pairs.map(|((_, count), found)| found.saturating_sub(*count))).sum()
    }

    /// Leaves out the rows that have gone, and gives whether there were any.
    pub(super) fn lower(&mut self, found: &[u64]) -> bool {
        let mut is_lowered = false;
        for ((_, count), found) in self.0.iter_mut().zip(found) {
            is_lowered |= *found < *count;
            *count = (*count).min(*found);
        }
        is_lowered
    }
}
