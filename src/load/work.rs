//! What each request does.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use super::measure::Trace;
use super::script::{Client, Mix};
use super::spread::Spread;
use super::target::Target;
use super::{Args, arguments};
use crate::adapter::Model;
use crate::shell::Failure;
use crate::{Broker, ErrorKind, Request, TransactionLevel, UntypedLease, Value};

const LONGEST_TRY: Duration = Duration::from_secs(2);

pub(super) struct Work {
    action: Action,
    /// The arguments of each request in turn. Never empty.
    arguments: Vec<Box<[Value]>>,
    hold: Duration,
    pub(super) spread: Spread,
    /// How many loads have had their callers.
    drives: AtomicU64,
}

/// What one caller keeps between its requests.
pub(super) struct Caller {
    /// Of its last request.
    pub(super) trace: Trace,
    client: Option<Client>,
}

enum Action {
    Ping,
    Get(&'static str),
    Put(&'static str),
    Scripts(Box<Mix>),
}

impl Work {
    pub(super) fn new(args: &Args, target: &Target) -> Result<Self, Failure> {
        // Leaked once, so that no request has to copy it.
        let action = match (args.what.clone().or(args.each.clone())).map(|what| &*what.leak()) {
            None if args.scripts.script.is_empty() => Action::Ping,
            None => {
                let model = target
                    .model
                    .ok_or_else(|| Failure::usage("--script needs resources of one type"))?;
                Action::Scripts(Box::new(Mix::read(&args.scripts, model)?))
            }
            Some(what) if args.put => Action::Put(what),
            Some(what) => Action::Get(what),
        };
        let arguments = match &args.args_from {
            Some(path) => arguments::read(path).map_err(|cause| {
                Failure::usage(format!("--args-from {}: {cause}", path.display()))
            })?,
            None => vec![args.arg.iter().map(Value::from).collect()],
        };
        Ok(Self {
            action,
            arguments,
            hold: args.hold.unwrap_or_default(),
            spread: Spread::new(target.names.len(), args.skew),
            drives: AtomicU64::new(0),
        })
    }

    /// What the requests are called. Their text is never shown: it may hold a secret.
    pub(super) fn noun(&self) -> &'static str {
        match self.action {
            Action::Ping => "Pings",
            Action::Get(_) => "Gets",
            Action::Put(_) => "Puts",
            Action::Scripts(_) => "Scripts",
        }
    }

    pub(super) fn mix(&self) -> Option<&Mix> {
        match &self.action {
            Action::Scripts(mix) => Some(mix),
            _ => None,
        }
    }

    pub(super) fn callers(&self, count: usize) -> Vec<Caller> {
        let drive = self.drives.fetch_add(1, Relaxed);
        let caller = |id| Caller {
            trace: Trace::default(),
            client: self.mix().map(|mix| mix.client(id, drive)),
        };
        (0..count).map(caller).collect()
    }

    pub(super) fn is_get(&self) -> bool {
        matches!(self.action, Action::Get(_))
    }

    /// Whether it is a get that takes data away. Only a try that is rolled back shows what a
    /// function does.
    pub(super) async fn consumes(&self, broker: &Broker, target: &str) -> crate::Result<bool> {
        let Action::Get(what) = self.action else {
            return Ok(false);
        };
        if broker.consumes(target, Request::new(what)).await? {
            return Ok(true);
        }
        let is_sql = matches!(broker.describe(target).await?.model, Model::Tables(_));
        let level = broker.transaction_level(target).await?;
        if !is_sql || !what.contains('(') || level == TransactionLevel::None {
            return Ok(false);
        }
        let request = Request::new(what).args(self.arguments[0].iter().cloned());
        let mut scope = broker.scope();
        let tried = async {
            let mut reply = scope.get(target, request.preview()).await?;
            while reply.next().await.transpose()?.is_some() {}
            Ok::<_, crate::Error>(())
        };
        let tried = tokio::time::timeout(LONGEST_TRY, tried).await;
        Ok(matches!(tried, Ok(Err(error)) if error.kind() == ErrorKind::Unsupported))
    }

    /// Makes the `nth` request and reads its reply to the end.
    pub(super) async fn run(
        &self,
        broker: &Broker,
        target: &str,
        nth: u64,
        caller: &mut Caller,
    ) -> crate::Result<()> {
        let Caller { trace, client } = caller;
        let (what, is_put) = match (&self.action, client) {
            (Action::Get(what), _) => (*what, false),
            (Action::Put(what), _) => (*what, true),
            (Action::Scripts(mix), Some(client)) => {
                trace.steps.clear();
                return Box::pin(mix.run(broker, target, client, trace)).await;
            }
            _ => return self.ping(broker, target, trace).await,
        };
        let arguments = &self.arguments[(nth % self.arguments.len() as u64) as usize];
        let (request, began) = (
            Request::new(what).args(arguments.iter().cloned()),
            Instant::now(),
        );
        if !self.hold.is_zero() && Box::pin(holds_locks(broker, target, is_put)).await? {
            return Box::pin(self.in_transaction(broker, target, request, is_put, trace)).await;
        }
        let mut reply = match is_put {
            true => broker.put(target, request.hold(self.hold)).await?,
            false => broker.get(target, request.hold(self.hold)).await?,
        };
        while let Some(item) = reply.next().await {
            item?;
        }
        (trace.wait, trace.hold) = (
            reply.waited(),
            began.elapsed().saturating_sub(reply.waited()),
        );
        Ok(())
    }

    async fn ping(&self, broker: &Broker, target: &str, trace: &mut Trace) -> crate::Result<()> {
        let began = Instant::now();
        let (_lease, time) = UntypedLease::pinged(broker, target).await?;
        (trace.wait, trace.hold) = (began.elapsed().saturating_sub(time), time);
        if !self.hold.is_zero() {
            tokio::time::sleep(self.hold).await;
            trace.hold = began.elapsed() - trace.wait;
        }
        Ok(())
    }

    async fn in_transaction(
        &self,
        broker: &Broker,
        target: &str,
        request: Request,
        is_put: bool,
        trace: &mut Trace,
    ) -> crate::Result<()> {
        let began = Instant::now();
        let mut lease = UntypedLease::take(broker, target).await?;
        trace.wait = began.elapsed();
        lease.begin().await?;
        match is_put {
            true => lease.put(request, drop).await?,
            false => lease.get(request, drop).await?,
        }
        tokio::time::sleep(self.hold).await;
        lease.commit().await?;
        trace.hold = began.elapsed() - trace.wait;
        Ok(())
    }
}

/// Whether a transaction would keep the locks that such a request takes. Where rows cannot be locked,
/// one around a get would only make readers take turns.
async fn holds_locks(broker: &Broker, target: &str, is_put: bool) -> crate::Result<bool> {
    let Model::Tables(dialect) = broker.describe(target).await?.model else {
        return Ok(false);
    };
    let has_transactions = broker.transaction_level(target).await? != TransactionLevel::None;
    Ok(has_transactions && (is_put || dialect.row_locks.is_some()))
}
