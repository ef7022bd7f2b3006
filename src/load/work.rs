//! What each request does.

use std::time::Duration;

use super::spread::Spread;
use super::{Args, arguments};
use crate::adapter::Model;
use crate::shell::Failure;
use crate::{Broker, ErrorKind, Request, TransactionLevel, Value};

const LONGEST_TRY: Duration = Duration::from_secs(2);

pub(super) struct Work {
    action: Action,
    /// The arguments of each request in turn. Never empty.
    arguments: Vec<Box<[Value]>>,
    hold: Duration,
    pub(super) spread: Spread,
}

enum Action {
    Ping,
    Get(&'static str),
    Put(&'static str),
}

impl Work {
    pub(super) fn new(args: &Args, resources: usize) -> Result<Self, Failure> {
        // Leaked once, so that no request has to copy it.
        let action = match (args.what.clone().or(args.each.clone())).map(|what| &*what.leak()) {
            None => Action::Ping,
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
            spread: Spread::new(resources, args.skew),
        })
    }

    /// What the requests are called. Their text is never shown: it may hold a secret.
    pub(super) fn noun(&self) -> &'static str {
        match self.action {
            Action::Ping => "Pings",
            Action::Get(_) => "Gets",
            Action::Put(_) => "Puts",
        }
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
    pub(super) async fn run(&self, broker: &Broker, target: &str, nth: u64) -> crate::Result<()> {
        let request = |what: &'static str| {
            let arguments = &self.arguments[(nth % self.arguments.len() as u64) as usize];
            let request = Request::new(what).hold(self.hold);
            request.args(arguments.iter().cloned())
        };
        let mut reply = match self.action {
            Action::Ping => return broker.ping_holding(target, self.hold).await,
            Action::Get(what) => broker.get(target, request(what)).await?,
            Action::Put(what) => broker.put(target, request(what)).await?,
        };
        while let Some(item) = reply.next().await {
            item?;
        }
        Ok(())
    }
}
