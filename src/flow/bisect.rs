//! Which parcels of a batch to try next, so that those at fault are found and the others pass.
//!
//! A refused group is halved until one parcel is left. A failure that is no refusal, at a resource
//! that answers pings, is a *strike*: it may be the parcel's fault or the resource's. A parcel that
//! has used up its attempts is set aside, and blamed only if it fails again after another has
//! passed, or if it is one of a few with no other left to compare them with.

use std::collections::VecDeque;
use std::ops::Range;

/// The strikes after which a group of several is halved.
const STRIKES_OF_A_GROUP: u32 = 2;

/// More that all fail look like an outage.
const MOST_BLAMED_UNPROVEN: usize = 3;

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    /// Go on at once.
    Next,
    /// Go on after a pause.
    Pause,
    /// The parcel at this place is at fault.
    Blame(usize),
    /// Many parcels fail, this one first, and none passes, so nothing tells whose fault it is.
    Hopeless(usize),
}

pub(super) struct Bisect {
    pending: VecDeque<Group>,
    attempts: u32,
    /// How many groups have passed.
    passed: usize,
}

struct Group {
    range: Range<usize>,
    strikes: u32,
    /// How many groups had passed when it first failed, alone or as part of a larger one.
    passed_before: Option<usize>,
    is_aside: bool,
}

impl Bisect {
    pub(super) fn new(groups: impl IntoIterator<Item = Range<usize>>, attempts: u32) -> Self {
        let groups = groups.into_iter().map(|range| Group {
            range,
            strikes: 0,
            passed_before: None,
            is_aside: false,
        });
        Self {
            pending: groups.filter(|group| !group.range.is_empty()).collect(),
            attempts,
            passed: 0,
        }
    }

    /// The group to try. It stays the same until one of the methods below is called.
    pub(super) fn next(&self) -> Option<Range<usize>> {
        Some(self.pending.front()?.range.clone())
    }

    pub(super) fn pass(&mut self) {
        self.pending.pop_front();
        self.passed += 1;
    }

    /// Takes the parcels at these places of the group, in order, out of it.
    pub(super) fn pass_part(&mut self, stored: &[usize]) {
        let Some(group) = self.pending.pop_front() else {
            return;
        };
        self.passed += 1;
        let Range { start, mut end } = group.range;
        for after in stored.iter().rev().map(|at| Some(start + at)).chain([None]) {
            let range = after.map_or(start, |at| at + 1)..end;
            if !range.is_empty() {
                self.pending.push_front(Group { range, ..group });
            }
            end = after.unwrap_or(start);
        }
    }

    pub(super) fn refuse(&mut self) -> Verdict {
        match self.pending.pop_front() {
            Some(group) if group.range.len() == 1 => Verdict::Blame(group.range.start),
            Some(group) => self.halve(group),
            None => Verdict::Next,
        }
    }

    pub(super) fn strike(&mut self) -> Verdict {
        let Some(mut group) = self.pending.pop_front() else {
            return Verdict::Next;
        };
        group.strikes += 1;
        let others_passed = self.passed > *group.passed_before.get_or_insert(self.passed);
        let is_single = group.range.len() == 1;
        let most = if is_single {
            self.attempts
        } else {
            STRIKES_OF_A_GROUP
        };
        if group.strikes < most {
            self.pending.push_front(group);
            Verdict::Pause
        } else if !is_single {
            group.strikes = STRIKES_OF_A_GROUP - 1;
            self.halve(group)
        } else if others_passed || (self.pending.is_empty() && !group.is_aside) {
            Verdict::Blame(group.range.start)
        } else if group.is_aside {
            // All that are pending have been set aside too.
            match self.pending.len() < MOST_BLAMED_UNPROVEN {
                true => Verdict::Blame(group.range.start),
                false => Verdict::Hopeless(group.range.start),
            }
        } else {
            group.is_aside = true;
            self.pending.push_back(group);
            Verdict::Next
        }
    }

    fn halve(&mut self, group: Group) -> Verdict {
        let Range { start, end } = group.range;
        let middle = start + (end - start) / 2;
        for range in [middle..end, start..middle] {
            self.pending.push_front(Group { range, ..group });
        }
        Verdict::Next
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Those that passed in order, those blamed, and the tries; or `None` if it was hopeless.
    type Sifted = Option<(Vec<usize>, Vec<usize>, usize)>;

    fn sift(
        mut bisect: Bisect,
        mut fails: impl FnMut(Range<usize>) -> bool,
        how: fn(&mut Bisect) -> Verdict,
    ) -> Sifted {
        let (mut passed, mut blamed, mut tries) = (Vec::new(), Vec::new(), 0);
        while let Some(range) = bisect.next() {
            tries += 1;
            if !fails(range.clone()) {
                passed.extend(range);
                bisect.pass();
                continue;
            }
            match how(&mut bisect) {
                Verdict::Blame(at) => blamed.push(at),
                Verdict::Hopeless(_) => return None,
                Verdict::Next | Verdict::Pause => {}
            }
        }
        Some((passed, blamed, tries))
    }

    fn whole(count: usize) -> Bisect {
        Bisect::new(Some(0..count), 5)
    }

    fn singly(count: usize) -> Bisect {
        Bisect::new((0..count).map(|at| at..at + 1), 5)
    }

    #[test]
    fn exactly_the_bad_parcels_are_blamed_and_the_others_pass_once_in_order() {
        let mut random = fastrand::Rng::with_seed(6);
        for _ in 0..300 {
            let count = random.usize(2..80);
            let good = count - 1;
            let is_bad = |at: &usize| *at != good && random.u8(0..6) == 0;
            let (bad, rest): (Vec<_>, Vec<_>) = (0..count).partition(is_bad);
            let fails = |range: Range<usize>| bad.iter().any(|at| range.contains(at));
            for how in [Bisect::refuse, Bisect::strike] {
                for bisect in [whole(count), singly(count)] {
                    let (passed, mut blamed, _) = sift(bisect, fails, how).unwrap();
                    blamed.sort_unstable();
                    assert_eq!((&passed, &blamed), (&rest, &bad));
                }
            }
        }
    }

    #[test]
    fn of_a_group_that_is_partly_stored_only_the_rest_is_tried_again() {
        let mut bisect = Bisect::new(Some(10..17), 5);
        bisect.pass_part(&[0, 3, 4]);
        assert_eq!(
            sift(bisect, |_| false, Bisect::strike).unwrap().0,
            [11, 12, 15, 16]
        );
    }

    #[test]
    fn one_refused_parcel_of_a_thousand_costs_two_tries_for_each_halving() {
        let sifted = sift(whole(1024), |range| range.contains(&700), Bisect::refuse);
        assert_eq!(sifted.unwrap().2, 21);
    }

    #[test]
    fn a_resource_that_fails_everything_for_a_while_gets_no_parcel_blamed() {
        for failures in 1..=50 {
            let mut tries = 0;
            let fails = |_| {
                tries += 1;
                tries <= failures
            };
            let (passed, blamed, _) = sift(singly(10), fails, Bisect::strike).unwrap();
            assert_eq!((passed.len(), blamed.len()), (10, 0), "{failures}");
        }
    }

    #[test]
    fn a_parcel_alone_is_blamed_after_its_attempts_and_many_that_all_fail_are_hopeless() {
        let alone = sift(singly(1), |_| true, Bisect::strike);
        assert_eq!(alone, Some((vec![], vec![0], 5)));
        assert_eq!(sift(singly(4), |_| true, Bisect::strike), None);
        assert_eq!(
            sift(singly(9), |range| range.start > 0, Bisect::strike),
            None
        );
        assert_eq!(sift(singly(2), |_| true, Bisect::strike).unwrap().1, [0, 1]);
        assert_eq!(sift(whole(8), |_| true, Bisect::strike), None);
    }
}
