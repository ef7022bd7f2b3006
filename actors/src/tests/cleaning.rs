//! What becomes of a connection that comes back `Used`.

use futures_util::future::join_all;
use tokio::time::sleep;

use super::fake::{Act, Call, Fake, User};
use super::rig::*;
use crate::{ErrorKind, Health, Reset};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Path {
    Lease,
    Get,
    Put,
    ScopeGet,
    ScopeConnection,
}

const PATHS: [Path; 5] = [
    Path::Lease,
    Path::Get,
    Path::Put,
    Path::ScopeGet,
    Path::ScopeConnection,
];

impl Rig {
    /// One use of a connection, which `leaves` something in its session or provably nothing.
    async fn use_by(&self, path: Path, leaves: bool) {
        let (what, user) = match leaves {
            true => ("set", Some(User::Holder)),
            false => ("read", None),
        };
        let mut scope = self.broker.scope();
        match path {
            Path::Lease => self.lease().await.used_by = user,
            Path::Get => drop(self.broker.get("db", what).await.unwrap()),
            Path::Put => drop(self.broker.put("db", what).await.unwrap()),
            Path::ScopeGet => drop(scope.get("db", what).await.unwrap()),
            Path::ScopeConnection => scope.connection::<Fake>("db").await.unwrap().used_by = user,
        }
        scope.commit().await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn the_setting_and_the_path_decide_whether_a_connection_is_reset() {
    for reset in [Reset::Auto, Reset::Dirty, Reset::Always] {
        for (path, leaves) in PATHS.into_iter().flat_map(|p| [(p, false), (p, true)]) {
            let is_held = matches!(path, Path::Lease | Path::ScopeConnection);
            let is_reset = match reset {
                Reset::Auto => leaves,
                Reset::Dirty => leaves && !is_held,
                Reset::Always => true,
            };
            for ahead in [false, true] {
                let rig = Rig::start(db().max(1).reset(reset)).await;
                rig.server.books().ahead = ahead.then_some(Act::Succeed);
                rig.use_by(path, leaves).await;
                let next = rig.lease().await;
                let resets = [rig.server.count(Call::Reset), rig.server.books().taken_over];
                assert_eq!(
                    (next.id, next.used_by.is_some(), resets),
                    (
                        1,
                        leaves && !is_reset,
                        [is_reset && !ahead, is_reset && ahead].map(usize::from)
                    ),
                    "{reset:?} {path:?} leaves: {leaves}, ahead: {ahead}"
                );
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn under_dirty_a_holder_is_trusted_whatever_request_came_before() {
    for leaves in [false, true] {
        let rig = Rig::start(db().max(1).reset(Reset::Dirty)).await;
        // Past the timed leases, so that a clean return takes the warm path.
        for _ in 0..300 {
            rig.use_by(Path::Get, leaves).await;
        }
        rig.use_by(Path::Lease, true).await;
        assert_eq!(rig.lease().await.used_by, Some(User::Holder));
    }
}

#[tokio::test(start_paused = true)]
async fn a_scope_keeps_its_session_until_it_ends() {
    let rig = Rig::start(db().max(1)).await;
    let mut scope = rig.broker.scope();
    for what in ["set", "read"] {
        scope.get("db", what).await.unwrap();
    }
    let link = scope.connection::<Fake>("db").await.unwrap();
    assert_eq!(link.used_by, Some(User::Request));
    drop(scope);
    assert_eq!(rig.lease().await.used_by, None);
    assert_eq!(rig.server.count(Call::Reset), 1);
}

#[tokio::test(start_paused = true)]
async fn a_reset_is_awaited_if_there_is_a_hook_or_the_connection_is_dirty() {
    let hooked = db().after_connect::<Fake>(|_| Box::pin(async { Ok(()) }));
    for (resource, dirt) in [(hooked, ""), (db(), "seen"), (db(), "marked")] {
        let rig = Rig::start(resource.max(1).on_connect(["set up"])).await;
        rig.server.books().ahead = Some(Act::Succeed);
        let mut lease = rig.lease().await;
        (lease.used_by, lease.in_transaction) = (Some(User::Holder), dirt == "seen");
        if dirt == "marked" {
            lease.mark_dirty();
        }
        drop(lease);
        assert_eq!(rig.lease().await.used_by, None);
        let calls = [Call::Reset, Call::Execute].map(|call| rig.server.count(call));
        assert_eq!((calls, rig.server.books().taken_over), ([1, 2], 0));
    }
}

#[tokio::test(start_paused = true)]
async fn a_reset_that_panics_or_fails_costs_its_connection_and_nothing_else() {
    for (ahead, reason) in [(Some(Act::Panic), "broken"), (None, "reset_failed")] {
        let rig = Rig::start(db().max(1)).await;
        rig.server.books().ahead = ahead;
        rig.server.next(Call::Reset, Act::Fail(ErrorKind::Request));
        rig.use_by(Path::Lease, true).await;
        assert_eq!(rig.lease().await.id, 2);
        let stats = rig.stats();
        assert_eq!((stats.closed[reason], stats.restarts["connection"]), (1, 0));
        rig.finish().await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_reset_after_every_lease_opens_nothing_more_and_logs_nothing() {
    for callers in [1, 4] {
        let rig = Rig::start(db().max(50)).await;
        rig.server.always(Call::Reset, Act::Take(2 * MS));
        let caller = async |_| {
            for _ in 0..1000 {
                let mut lease = rig.lease().await;
                lease.used_by = Some(User::Holder);
                sleep(3 * MS).await;
                assert_eq!(rig.pool.health(), Health::Healthy);
            }
        };
        join_all((0..callers).map(caller)).await;
        // The one more is for a caller who comes while a probe has its connection.
        assert!(rig.stats().opened <= callers + 1, "{:?}", rig.stats());
    }
    assert!(
        log().lines().all(|line| line.contains("DEBUG")),
        "{}",
        log()
    );
}

#[tokio::test(start_paused = true)]
async fn a_burst_grows_a_pool_no_further_for_its_resets() {
    let opened = async |hold, reset| {
        let rig = Rig::start(db().max(100)).await;
        rig.server.always(Call::Connect, Act::Take(40 * MS));
        rig.server.always(Call::Reset, Act::Take(reset));
        drop(join_all((0..10).map(|_| rig.lease())).await);
        let caller = async |_| {
            let mut lease = rig.lease().await;
            lease.used_by = (!reset.is_zero()).then_some(User::Holder);
            sleep(hold).await;
        };
        join_all((0..60).map(caller)).await;
        rig.server.count(Call::Connect)
    };
    let (with, without) = (opened(4 * MS, MS).await, opened(5 * MS, NO_TIME).await);
    assert!(with <= without, "{with} connects beside {without}");
}

#[tokio::test(start_paused = true)]
async fn try_lease_waits_for_a_reset_and_a_timeout_names_it() {
    let rig = Rig::start(db().max(1)).await;
    rig.server.always(Call::Reset, Act::Take(SECOND));
    rig.use_by(Path::Lease, true).await;
    let error = rig.pool.lease().timeout(400 * MS).await.unwrap_err();
    let counts = "(0 of 1 leased, 1 checking, 1 waiting)";
    assert!(error.to_string().contains(counts), "{error}");
    let (lease, waited) = timed(rig.pool.try_lease()).await;
    assert_eq!((lease.unwrap().unwrap().id, waited), (1, 600 * MS));
}
