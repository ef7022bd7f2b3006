//! Each check of the kit fails for an adapter with the fault that it is there to find.

mod faulty;

use std::time::Duration;

use futures_util::future::join_all;
use tollgate::adapter::{Address, ConnectContext, Parameter, ParameterKind, Place};
use tollgate::conformance::{Check, Failures, Kit};
use tollgate::{Adapter, BoxError, Item, Request, Resource};

use self::faulty::{Answer, Fault, Faulty, Link, PASSWORD, Server};

fn bare_kit(fault: Fault, server: &Server) -> Kit<'_, Faulty> {
    let resource = Resource::from_params::<Faulty>(PASSWORD);
    // A kit that must fail waits this out, and nothing here waits for anything but the processor.
    Kit::new(Faulty(fault, server.clone()), resource).patience(Duration::from_secs(2))
}

fn kit(fault: Fault, server: &Server) -> Kit<'_, Faulty> {
    bare_kit(fault, server)
        .get(
            async |n| Request::new(n.to_string()),
            |n, reply| reply == [Item::Bytes(n.to_string().into())],
        )
        .put(
            async |n| Request::new(n.to_string()),
            async |n| server.state().stored.contains(&n),
        )
        .dirty(
            async |link: &mut Link| {
                link.setting = true;
                Ok(())
            },
            async |link: &mut Link| Ok(!link.setting),
        )
        .through_lease(
            async |link: &mut Link, n| Ok(link.ask(Answer::Number, n).await? == n),
            async |link: &mut Link| link.ask(Answer::Error, 0).await.map(drop),
        )
        .slow_get(
            async || Request::new("slow"),
            async || server.state().running > 0,
        )
        .slow(
            async |link: &mut Link| link.ask(Answer::Never, 0).await.map(drop),
            async || server.state().running > 0,
        )
        .restart(async || server.state().restarts += 1)
        .connections(async || server.state().open)
        .wrong_password(Resource::from_params::<Faulty>("wrong-word"), "wrong-word")
}

const CHECKS: [Check; 12] = {
    use Check::*;
    [
        Parameters,
        Pairing,
        Ping,
        Get,
        Put,
        Reuse,
        Reset,
        Transactions,
        Cancellation,
        Abandonment,
        WrongPassword,
        Restart,
    ]
};

/// What `check` alone says.
async fn failure<A: Adapter>(kit: Kit<'_, A>, check: Check) -> String {
    let others = CHECKS.into_iter().filter(|other| *other != check);
    let kit = others.fold(kit, |kit, other| kit.waive(other, "not the one under test"));
    let Err(failures) = kit.run().await else {
        return "it passed".into();
    };
    let (failed, seen) = failures.iter().next().unwrap();
    assert_eq!(failed, check, "{failures}");
    seen.to_owned()
}

async fn assert_found(check: Check, cases: &[(Fault, &str)]) {
    let case = async |&(fault, says): &(Fault, &str)| {
        let seen = failure(kit(fault, &Server::default()), check).await;
        assert!(seen.contains(says), "{fault:?}: {seen}");
    };
    join_all(cases.iter().map(case)).await;
}

fn failed(failures: &Failures) -> Vec<Check> {
    failures.iter().map(|(check, _)| check).collect()
}

#[tokio::test]
async fn a_sound_adapter_passes_with_or_without_a_reset() {
    for fault in [Fault::None, Fault::NoReset] {
        kit(fault, &Server::default()).run().await.unwrap();
    }
}

#[tokio::test]
async fn a_check_that_lacks_its_input_fails_by_name() {
    use Check::*;
    let failures = bare_kit(Fault::None, &Server::default())
        .run()
        .await
        .unwrap_err();
    assert_eq!(
        failed(&failures),
        [Pairing, Get, Put, Reset, WrongPassword, Restart]
    );
    let line = "\n  Restart: it needs `Kit::restart`, or `Kit::waive` with a reason";
    assert!(format!("{failures:?}").ends_with(line), "{failures}");
}

#[tokio::test]
async fn a_waiver_needs_a_reason_and_covers_only_its_check() {
    // Each run counts from 1, and would find the last run's puts on a shared server.
    let waiving = async |check, reason| {
        let server = Server::default();
        let kit = kit(Fault::TakesAnyPassword, &server);
        kit.waive(check, reason).run().await
    };
    waiving(Check::WrongPassword, "it has none").await.unwrap();
    let failures = waiving(Check::WrongPassword, " ").await.unwrap_err();
    assert!(failures.to_string().contains("without a reason"));
    let failures = waiving(Check::Ping, "it has none").await.unwrap_err();
    assert_eq!(failed(&failures), [Check::WrongPassword]);
}

#[tokio::test]
async fn hooks_that_could_never_fail_are_refused() {
    let server = Server::default();
    let sound = || kit(Fault::None, &server);
    let blind = sound().dirty(async |_| Ok(()), async |_| Ok(true));
    assert!(failure(blind, Check::Reset).await.contains("does not see"));
    let credulous = sound().put(async |n| Request::new(n.to_string()), async |_| true);
    assert!(failure(credulous, Check::Put).await.contains("never sent"));
    let quick = sound().slow(async |_| Ok(()), async || false);
    let seen = failure(quick, Check::Abandonment).await;
    assert!(seen.contains("3: it ended before"), "{seen}");
    let lenient = sound().through_lease(async |_, _| Ok(true), async |_| Ok(()));
    let seen = failure(lenient, Check::Cancellation).await;
    assert!(seen.contains("it succeeded"), "{seen}");
    let idle = sound().restart(async || {});
    assert!(
        failure(idle, Check::Restart)
            .await
            .contains("dead connection succeeded")
    );
}

#[tokio::test]
async fn pairing_finds_connections_that_are_shared_leaked_or_never_closed() {
    let cases = [
        (
            Fault::SharesOneSocket,
            "counts 1 connections while 3 are leased",
        ),
        (
            Fault::DisconnectLeaks,
            "counts 3 connections after the last disconnect",
        ),
        (Fault::DisconnectHangs, "a disconnect did not finish"),
    ];
    assert_found(Check::Pairing, &cases).await;
}

#[tokio::test]
async fn pings_gets_puts_and_reuse_are_held_to_their_results() {
    let pings = [
        (Fault::PingFails, "no answer"),
        (Fault::PingLeavesDirt, "left its connection dirty"),
    ];
    assert_found(Check::Ping, &pings).await;
    assert_found(
        Check::Get,
        &[(
            Fault::GetIsWrong,
            "get 1 had the wrong reply: [Bytes([63])]",
        )],
    )
    .await;
    assert_found(
        Check::Put,
        &[(Fault::PutIsLost, "took no effect although it succeeded")],
    )
    .await;
    assert_found(Check::Reuse, &[(Fault::GetBreaks, "needed 4 connections")]).await;
}

#[tokio::test]
async fn reset_finds_state_that_reaches_the_next_holder() {
    let cases = [
        (Fault::ResetKeepsState, "the next holder found the state"),
        (Fault::ResetFails, "the reset failed: no answer"),
        (Fault::OverlooksState, "`inspect` must say `Used`"),
    ];
    assert_found(Check::Reset, &cases).await;
}

#[tokio::test]
async fn transactions_finds_puts_that_last_when_they_should_not_and_the_reverse() {
    let cases = [
        (
            Fault::PutIgnoresTransaction,
            "took effect before the commit",
        ),
        (Fault::CommitRollsBack, "took no effect at the commit"),
        (Fault::RollbackCommits, "took effect after a rollback"),
        (Fault::ResetKeepsTransaction, "after its scope was dropped"),
        (Fault::DisconnectCommits, "took effect after a disconnect"),
    ];
    assert_found(Check::Transactions, &cases).await;
}

#[tokio::test]
async fn cancellation_names_the_call_and_the_await_that_spoil_the_next_reply() {
    for call in [
        "ping",
        "get",
        "put",
        "begin",
        "commit",
        "acknowledgement",
        "rollback",
    ] {
        let seen = failure(
            kit(Fault::Unsafe(call), &Server::default()),
            Check::Cancellation,
        )
        .await;
        let place = format!("the {call} that was given 2 polls");
        assert!(
            seen.starts_with(&place) && seen.contains("wrong reply"),
            "{seen}"
        );
    }
}

#[tokio::test]
async fn cancellation_finds_a_socket_that_a_dropped_connect_or_reset_leaves_open() {
    let says = "counts 1 connections after the last disconnect";
    let cases = [
        (Fault::Leaks("connect"), says),
        (Fault::Leaks("reset"), says),
    ];
    assert_found(Check::Cancellation, &cases).await;
}

#[tokio::test]
async fn cancellation_finds_a_holders_reply_or_error_that_reaches_the_next() {
    let cases = [
        (
            Fault::Overlooks(Answer::Number),
            "on a lease had the wrong reply",
        ),
        (
            Fault::Overlooks(Answer::Error),
            "on a lease failed: a duplicate key",
        ),
    ];
    assert_found(Check::Cancellation, &cases).await;
}

#[tokio::test]
async fn abandonment_finds_a_request_that_runs_on_or_whose_end_reaches_the_next_caller() {
    let cases = [
        (
            Fault::CancelsNothing,
            "1: it was abandoned, and the server goes on",
        ),
        (
            Fault::Overlooks(Answer::Never),
            "2: it was abandoned, and the server goes on",
        ),
        (
            Fault::CancelLeavesError,
            "on a lease failed: a duplicate key",
        ),
    ];
    assert_found(Check::Abandonment, &cases).await;
}

#[tokio::test]
async fn a_wrong_password_must_fail_as_authentication_and_stay_hidden() {
    let cases = [
        (Fault::TakesAnyPassword, "succeeded"),
        (
            Fault::PasswordIsConnectionError,
            "the kind is not authentication: [connection]",
        ),
        (Fault::SourceShowsPassword, "shows the secret"),
    ];
    assert_found(Check::WrongPassword, &cases).await;
}

#[tokio::test]
async fn restart_finds_a_ping_that_asks_nothing_and_errors_of_the_wrong_kind() {
    let cases = [
        (
            Fault::PingAsksNothing,
            "the ping of a dead connection succeeded",
        ),
        (
            Fault::Blames("get"),
            "an idempotent get on a dead connection",
        ),
        (
            Fault::Blames("put"),
            "did not fail as a lost one: [request]",
        ),
    ];
    assert_found(Check::Restart, &cases).await;
}

struct Misdescribed;

impl Adapter for Misdescribed {
    const NAME: &'static str = "Mis described";
    const SCHEMES: &'static [&'static str] = &["fine+tls", "Upper"];
    const PARAMETERS: &'static [Parameter] = {
        const fn key(name: &'static str, kind: ParameterKind) -> Parameter {
            Parameter::new(name, Place::Query, kind).about("It is.")
        }
        &[
            key("fine", ParameterKind::Duration).default("5s"),
            key("fine", ParameterKind::Text),
            key("two words", ParameterKind::Text),
            key("mute", ParameterKind::Text).about(""),
            key("size", ParameterKind::Integer).default("many"),
            key("mode", ParameterKind::Choice(&["a"])).default("b"),
            key("void", ParameterKind::Choice(&[])),
            Parameter::new("word", Place::Password, ParameterKind::Text).about("It is."),
        ]
    };

    type Params = ();
    type Connection = ();

    fn parse(&self, _: &Address<'_>) -> Result<(), BoxError> {
        Ok(())
    }

    async fn connect(&self, _: &ConnectContext<'_, ()>) -> Result<(), BoxError> {
        Ok(())
    }

    async fn ping(&self, (): &mut ()) -> Result<(), BoxError> {
        Ok(())
    }
}

#[tokio::test]
async fn parameters_lists_every_fault() {
    let kit = Kit::new(Misdescribed, Resource::new("fine+tls://here"));
    let seen = failure(kit, Check::Parameters).await;
    let faults = [
        "the name must be of a-z 0-9 _ . -",
        "the scheme `Upper` must be of a-z 0-9 + . -",
        "`fine` has the place of an earlier parameter",
        "`two words` must be of A-Z a-z 0-9 _ . -",
        "`mute` has no `about`",
        "`size` has a default that is not of its kind",
        "`mode` has a default that is not of its kind",
        "`void` is a choice of nothing",
        "`word` is a password, but not `secret`",
    ];
    assert_eq!(seen, faults.join("; "));
}
