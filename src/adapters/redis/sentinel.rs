//! Finding the primary through its sentinels, and leaving it when they name another.
//!
//! After a failover that was asked for, the old primary takes writes for seconds more and then loses
//! them. So the sentinels are asked all the time, and not only after a failure.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::join_all;
use redis::cmd;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::connection::Link;
use super::error::from_driver;
use super::line::Lines;
use super::login::Login;
use super::params::{Params, Sentinels};
use super::wire::Wire;
use crate::adapters::site::{Endpoint, canonical_host};
use crate::adapters::{bad_setting, lock};
use crate::{Error, ErrorKind, Result};

const ASK_EVERY: Duration = Duration::from_millis(100);

/// How long a sentinel may take, and how long one that has failed is left alone.
const PATIENCE: Duration = Duration::from_secs(1);

/// How long the requests that are under way at a failover have to end.
const GRACE: Duration = Duration::from_millis(250);

/// With the epoch of the configuration that says so.
type Primary = (u64, Endpoint);

/// A pool's factory.
#[derive(Default)]
pub(super) struct Watch {
    /// Each sentinel's latest answer, while a task asks them.
    answers: watch::Sender<Vec<Option<Result<Primary>>>>,
    /// Those to the present primary. Lock it before `answers`.
    primary: Mutex<Option<(Endpoint, Arc<Lines>)>>,
    /// The highest that any has given. A sentinel that is cut off still names an older primary.
    epoch: AtomicU64,
    /// Cloned by each connect that is under way.
    connects: Arc<()>,
}

impl Watch {
    pub(super) async fn connect(
        self: Arc<Self>,
        params: &Params,
        of: &Sentinels,
        login: &Login,
    ) -> Result<Link> {
        let (_connecting, mut answers) = (self.connects.clone(), self.answers.subscribe());
        self.start(params, of);
        let (primary, line) = loop {
            if let Some((primary, lines)) = &*lock(&self.primary) {
                break (primary.clone(), lines.add());
            }
            if let Some(error) = failure(&answers.borrow_and_update()) {
                return Err(error);
            }
            let _ = answers.changed().await;
        };
        let open = async {
            let (mut wire, identity) = login.open(&params.at(primary.clone())).await?;
            // The sentinels may be about to notice. A user who may not ask gets its writes refused.
            let role: Option<Vec<redis::Value>> = wire.ask(&cmd("ROLE")).await.ok();
            match role.as_deref() {
                Some([redis::Value::BulkString(role), ..]) if role != b"master" => Err(Error::new(
                    ErrorKind::Connection,
                    format!("{primary} is no primary"),
                )),
                _ => Ok(Link { wire, identity }),
            }
        };
        let mut link = tokio::select! {
            link = open => link?,
            cause = line.until_cut() => return Err(Error::new(ErrorKind::Connection, cause)),
        };
        link.wire.line = Some(line);
        Ok(link)
    }

    fn start(self: &Arc<Self>, params: &Params, of: &Sentinels) {
        let _one_at_a_time = lock(&self.primary);
        if !self.answers.borrow().is_empty() {
            return;
        }
        self.answers.send_replace(vec![None; of.endpoints.len()]);
        let (this, params, of) = (self.clone(), params.clone(), of.clone());
        tokio::spawn(async move {
            let sentinels = (0..of.endpoints.len()).map(|nth| this.follow(nth, &params, &of));
            tokio::select! {
                _ = join_all(sentinels) => {}
                () = this.until_unused() => {}
            }
        });
    }

    /// The first connect after that asks anew.
    async fn until_unused(&self) {
        loop {
            sleep(5 * PATIENCE).await;
            let mut primary = lock(&self.primary);
            let has_lines = primary
                .as_ref()
                .is_some_and(|(_, lines)| !lines.all().is_empty());
            if !has_lines && Arc::strong_count(&self.connects) == 1 {
                *primary = None;
                self.epoch.store(0, Relaxed);
                self.answers.send_replace(Vec::new());
                return;
            }
        }
    }

    async fn follow(&self, nth: usize, params: &Params, of: &Sentinels) {
        let sentinel = params.of_sentinel(of, nth);
        let (login, mut wire) = (Login::new(&sentinel, None), None);
        loop {
            let question = async {
                let wire = match &mut wire {
                    Some(wire) => wire,
                    none => none.insert(login.open(&sentinel).await?.0),
                };
                ask(wire, &of.name).await
            };
            let silent = |_| Err(Error::new(ErrorKind::Connection, "no answer within 1s"));
            let answer = timeout(PATIENCE, question).await.unwrap_or_else(silent);
            let has_failed = answer.is_err();
            self.note(
                nth,
                answer.map_err(|error| {
                    let hint = match error.kind() {
                        ErrorKind::Authentication => {
                            "; a sentinel's password is `sentinel_password` in the URL"
                        }
                        _ => "",
                    };
                    let reason = format!(
                        "the sentinel at {}: {}{hint}",
                        of.endpoints[nth],
                        error.reason()
                    );
                    error.with_reason(reason)
                }),
            );
            wire.take_if(|_| has_failed);
            sleep(if has_failed { PATIENCE } else { ASK_EVERY }).await;
        }
    }

    /// While no sentinel answers, the primary stays.
    fn note(&self, nth: usize, answer: Result<Primary>) {
        let mut primary = lock(&self.primary);
        self.answers.send_modify(|answers| {
            let Some(slot) = answers.get_mut(nth) else {
                return;
            };
            *slot = Some(answer);
            let present = primary.as_ref().map(|(endpoint, _)| endpoint.clone());
            let said = answers.iter().flatten().flatten();
            let newest = said.max_by_key(|(epoch, at)| (*epoch, Some(at) == present.as_ref()));
            let newest =
                newest.filter(|(epoch, _)| self.epoch.fetch_max(*epoch, Relaxed) <= *epoch);
            let Some((_, next)) = newest.filter(|(_, at)| Some(at) != present.as_ref()) else {
                return;
            };
            if let Some((_, lines)) = primary.replace((next.clone(), Arc::default())) {
                let lines = lines.all();
                lines.iter().for_each(|line| line.retire());
                tokio::spawn(async move {
                    sleep(GRACE).await;
                    (lines.iter())
                        .for_each(|line| line.cut("the sentinels have named another primary"));
                });
            }
        });
    }
}

/// Once all have failed. It is worth a retry if any failure is.
fn failure(answers: &[Option<Result<Primary>>]) -> Option<Error> {
    let errors = answers.iter().map(|answer| answer.as_ref()?.as_ref().err());
    let errors: Vec<_> = errors.collect::<Option<_>>()?;
    let passing = errors
        .iter()
        .find(|error| error.kind() == ErrorKind::Connection);
    let each = Vec::from_iter(errors.iter().map(|error| error.reason()));
    Some(Error::clone(passing.or(errors.first())?).with_reason(each.join("; ")))
}

/// The epoch comes first, so that the address is at least as new.
async fn ask(wire: &mut Wire, name: &str) -> Result<Primary> {
    let refused = |error| match from_driver(error) {
        error if error.kind() == ErrorKind::Request => bad_setting(error.reason()),
        error => Error::new(ErrorKind::Connection, error.reason()),
    };
    let facts: Vec<String> =
        (wire.ask(cmd("SENTINEL").arg("MASTER").arg(name)).await).map_err(refused)?;
    let epoch = facts
        .as_chunks()
        .0
        .iter()
        .find(|[field, _]| field == "config-epoch");
    let epoch = epoch.and_then(|[_, epoch]| epoch.parse().ok()).unwrap_or(0);
    let address = wire
        .ask(cmd("SENTINEL").arg("GET-MASTER-ADDR-BY-NAME").arg(name))
        .await;
    let (host, port): (String, u16) = address.map_err(refused)?;
    Ok((epoch, Endpoint::direct(canonical_host(&host)?, port)))
}
