//! The shelf's own source, compiled once more over loom's primitives. Loom runs each test in
//! every order of its threads, and reports a waiter that is never woken as a deadlock.

#[allow(dead_code, unused_imports, clippy::duplicate_mod)]
#[path = "../../shelf/mod.rs"]
mod shelf;
mod sync;

use std::future::poll_fn;
use std::panic::Location;
use std::sync::Arc;
use std::task::Waker;

use loom::cell::UnsafeCell;
use loom::future::block_on;
use loom::thread::{JoinHandle, spawn};
use tokio::time::Instant;

use self::shelf::{Joined, NextJob, Ticket, Tier, Waiter};
use crate::telemetry::counters::CloseReason;
use crate::{Error, ErrorKind, Settings};

/// Loom fails the test if two uses of one connection are not ordered.
type Connection = UnsafeCell<()>;
type Shelf = shelf::Shelf<Connection>;
type Claim = shelf::Claim<Connection>;

/// A shelf in use, with all its `N` connections leased.
fn leased<const N: usize>() -> (Arc<Shelf>, [Claim; N]) {
    let limits = Settings::new().max(N).ping_after(None).resolve().unwrap();
    let (now, shelf) = (Instant::now(), Shelf::new(limits, Instant::now()));
    let claims = std::array::from_fn(|_| {
        let (index, number) = shelf.assign(Tier::Common, None, now).unwrap();
        let NextJob::Work(_, mut job) = shelf.next_job(index, number, now) else {
            panic!("a reserved slot is to be opened");
        };
        job.put(Connection::default());
        job.serve();
        claim(&shelf)
    });
    (Arc::new(shelf), claims)
}

fn join(shelf: &Shelf) -> Joined<Connection> {
    shelf.join(Waiter {
        waker: Waker::noop().clone(),
        site: Location::caller(),
        priority: Default::default(),
        wait_limit: Default::default(),
        since: Instant::now(),
        timed: false,
        first: false,
        call: None,
    })
}

fn queue(shelf: &Shelf) -> Ticket {
    match join(shelf) {
        Joined::Waiting(ticket, _) => ticket,
        _ => panic!("nothing is idle"),
    }
}

fn wait(shelf: &Shelf, ticket: Ticket) -> Claim {
    block_on(poll_fn(|cx| shelf.poll(ticket, cx.waker()))).unwrap()
}

fn claim(shelf: &Shelf) -> Claim {
    let warm = shelf.take(Location::caller());
    warm.unwrap_or_else(|| match join(shelf) {
        Joined::Served(claim) => claim,
        Joined::Waiting(ticket, _) => wait(shelf, ticket),
        _ => panic!("refused"),
    })
}

fn use_up(claim: Claim) {
    claim.item().with_mut(|_| ());
    claim.release();
}

fn beside(shelf: &Arc<Shelf>, work: impl FnOnce(&Shelf) + 'static) -> JoinHandle<()> {
    let shelf = shelf.clone();
    spawn(move || work(&shelf))
}

/// Waits for the threads, and checks that warm claims can find exactly `count` connections.
fn assert_idle(shelf: &Shelf, threads: impl IntoIterator<Item = JoinHandle<()>>, count: usize) {
    threads
        .into_iter()
        .for_each(|thread| thread.join().unwrap());
    // A new window voids the hints, so that the connections must be found by their bits.
    shelf.tick(Instant::now());
    let claims = Vec::from_iter(std::iter::from_fn(|| shelf.take(Location::caller())));
    assert_eq!(claims.len(), count);
}

/// Three threads have too many orders, so those with more than three preemptions are left out.
fn model_of_three(test: impl Fn() + Send + Sync + 'static) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound.get_or_insert(3);
    model.check(test);
}

#[test]
fn a_return_and_a_new_waiter_always_find_each_other() {
    loom::model(|| {
        let (shelf, [held]) = leased();
        let holder = spawn(|| use_up(held));
        use_up(claim(&shelf));
        assert_idle(&shelf, [holder], 1);
    });
}

#[test]
fn three_callers_take_turns_on_one_connection() {
    model_of_three(|| {
        let (shelf, [held]) = leased();
        let others = [(); 2].map(|()| beside(&shelf, |shelf| use_up(claim(shelf))));
        use_up(held);
        assert_idle(&shelf, others, 1);
    });
}

#[test]
fn two_returns_reach_a_caller_who_needs_both() {
    model_of_three(|| {
        let (shelf, held) = leased::<2>();
        let holders = held.map(|held| spawn(|| use_up(held)));
        [claim(&shelf), claim(&shelf)].into_iter().for_each(use_up);
        assert_idle(&shelf, holders, 2);
    });
}

#[test]
fn a_search_that_misses_does_not_hide_a_return() {
    loom::model(|| {
        let (shelf, [held]) = leased();
        let holder = spawn(|| use_up(held));
        if let Some(claim) = shelf.take(Location::caller()) {
            use_up(claim);
        }
        assert_idle(&shelf, [holder], 1);
    });
}

#[test]
fn a_newcomer_does_not_overtake_a_waiter() {
    loom::model(|| {
        let (shelf, [held]) = leased();
        let ticket = queue(&shelf);
        let holder = spawn(|| use_up(held));
        assert!(shelf.take(Location::caller()).is_none());
        let second = queue(&shelf);
        use_up(wait(&shelf, ticket));
        use_up(wait(&shelf, second));
        assert_idle(&shelf, [holder], 1);
    });
}

#[test]
fn a_waiter_that_leaves_as_it_is_served_loses_nothing() {
    model_of_three(|| {
        let (shelf, [held]) = leased();
        let ticket = queue(&shelf);
        let leaver = beside(&shelf, move |shelf| {
            if let Some(served) = shelf.leave(ticket) {
                served.unwrap().release();
            }
        });
        let holder = spawn(|| use_up(held));
        use_up(claim(&shelf));
        assert_idle(&shelf, [leaver, holder], 1);
    });
}

#[test]
fn a_connection_that_is_retired_as_it_returns_is_closed() {
    model_of_three(|| {
        let (shelf, [held]) = leased();
        let holder = spawn(|| use_up(held));
        let next = beside(&shelf, |shelf| {
            shelf.take(Location::caller()).map_or((), use_up)
        });
        shelf.retire_all(CloseReason::PoolReset, None);
        [holder, next]
            .into_iter()
            .for_each(|thread| thread.join().unwrap());
        assert_eq!(shelf.counts(Instant::now()).closing(), 1);
    });
}

#[test]
fn a_connection_that_returns_as_the_shelf_closes_is_closed() {
    loom::model(|| {
        let (shelf, [held]) = leased();
        let holder = spawn(|| use_up(held));
        shelf.close(
            &Error::new(ErrorKind::Stopped, "closed"),
            CloseReason::Shutdown,
        );
        shelf.retire_all(CloseReason::Shutdown, None);
        holder.join().unwrap();
        assert_eq!(shelf.counts(Instant::now()).closing(), 1);
    });
}

#[test]
fn a_connection_that_is_doubted_as_it_returns_is_not_handed_out() {
    loom::model(|| {
        let (shelf, [held]) = leased();
        let holder = spawn(|| use_up(held));
        shelf.suspect_all(Instant::now());
        assert!(shelf.take(Location::caller()).is_none());
        holder.join().unwrap();
        assert_eq!(shelf.counts(Instant::now()).common.stale, 1);
    });
}

#[test]
fn room_is_made_whenever_the_connection_returns() {
    loom::model(|| {
        let (shelf, [held]) = leased();
        let holder = spawn(|| use_up(held));
        shelf.make_room(true);
        holder.join().unwrap();
        assert_eq!(shelf.counts(Instant::now()).closing(), 1);
    });
}

#[test]
fn a_return_around_a_suspension_reaches_the_waiter() {
    loom::model(|| {
        let (shelf, [held]) = leased();
        let holder = spawn(|| use_up(held));
        shelf.suspend(true).unwrap();
        let ticket = queue(&shelf);
        shelf.suspend(false).unwrap();
        use_up(wait(&shelf, ticket));
        assert_idle(&shelf, [holder], 1);
    });
}
