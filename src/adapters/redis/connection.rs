//! What a lease derefs to.

use std::fmt;
use std::sync::Arc;

use redis::aio::ConnectionLike;
use redis::{Cmd, Pipeline, RedisError, RedisFuture, RedisResult, Value, cmd};

use super::cluster::{Cluster, Topology};
use super::error::{from_server, is_read_only, wording};
use super::identity::Identity;
use super::large::ReplySizes;
use super::listen::Subscribed;
use super::login::Login;
use super::params::{Params, Server};
use super::sentinel::Watch;
use super::session::{Change, Effect, Session};
use super::tree;
use super::wire::Wire;
use crate::adapter::ConnectContext;
use crate::adapters::demotion::Demotion;
use crate::{Error, ErrorKind, Result};

/// One connection to Redis, or one to each node of a cluster that it has needed. It is a [`ConnectionLike`], so it has the driver's
/// [`AsyncCommands`](redis::AsyncCommands) and runs its commands, pipelines and scripts.
///
/// It has no timeout of its own and never reconnects. It is reset on its return, unless each command
/// was answered and is known to leave nothing behind. Commands that would take it over, such as
/// `SUBSCRIBE`, fail without being sent.
///
/// # Cancel safety
///
/// A command whose future is dropped may still run. Its reply goes to nobody. Dropping one that
/// may block, such as `BLPOP`, closes the connection, so that it takes no element for nobody.
pub struct Connection {
    pub(super) wire: Wire,
    pub(super) session: Session,
    pub(super) demotion: Demotion,
    pub(super) identity: Identity,
    pub(super) reply_sizes: Arc<ReplySizes>,
    pub(super) login: Login,
    pub(super) cluster: Option<Box<Cluster>>,
    pub(super) subscribed: Option<Box<Subscribed>>,
    database: u32,
}

/// A wire that has logged in.
pub(super) struct Link {
    pub(super) wire: Wire,
    pub(super) identity: Identity,
}

async fn first_link(
    context: &ConnectContext<'_, Params>,
    login: &Login,
) -> Result<(Link, Option<Cluster>)> {
    let (params, topology) = (context.params(), context.factory::<Topology>());
    if let Server::Watched(sentinels) = &params.server {
        let link = Box::pin(context.factory::<Watch>().connect(params, sentinels, login));
        return Ok((link.await?, None));
    }
    if let Some((cluster, link)) = Box::pin(Cluster::rejoin(&topology, login)).await {
        return Ok((link, Some(cluster)));
    }
    let (mut wire, identity) = login.first(context).await?;
    let is_in_cluster = match params.cluster {
        Some(said) => said,
        None if identity.run.is_some() || identity.is_behind_strict_proxy => identity.is_in_cluster,
        // For a user who may not run `INFO`.
        None => (wire
            .ask::<u16>(cmd("CLUSTER").arg("KEYSLOT").arg("key"))
            .await)
            .is_ok(),
    };
    let cluster = match is_in_cluster {
        true => Some(Box::pin(Cluster::join(&topology, &mut wire, params, login)).await?),
        false => None,
    };
    Ok((Link { wire, identity }, cluster))
}

impl Connection {
    pub(super) async fn open(context: &ConnectContext<'_, Params>) -> Result<Self> {
        let (params, demotion) = (context.params(), Demotion::new(context));
        let login = Login::new(params, context.password());
        let (Link { wire, identity }, cluster) = first_link(context, &login).await?;
        Ok(Self {
            wire,
            session: Session::default(),
            demotion,
            identity,
            reply_sizes: context.factory(),
            login,
            cluster: cluster.map(Box::new),
            subscribed: None,
            database: params.database,
        })
    }

    pub(super) async fn reset(&mut self) -> Result<()> {
        let obstacle = if self.wire.has_unsent() {
            "a command was abandoned before all of it was sent"
        } else if self.may_be_blocked() {
            "a blocking command was abandoned, and only a close ends it"
        } else if self.identity.is_behind_strict_proxy {
            "the proxy has no `RESET`"
        } else if self.session.change == Change::Lasting {
            "a command changed something that `RESET` may not undo"
        } else {
            if let Some(cluster) = &mut self.cluster {
                Box::pin(cluster.reset_others(&self.login)).await;
            }
            (self.login.again(&mut self.wire, &self.session.unlisted)).await?;
            self.session = Session::default();
            return Ok(());
        };
        Err(Error::new(ErrorKind::Unsupported, obstacle))
    }

    fn may_be_blocked(&self) -> bool {
        self.session.may_block && !self.wire.is_settled()
    }

    pub(super) fn queue(&mut self, command: &Cmd, effect: Effect) {
        self.session.may_block &= !self.wire.is_settled();
        self.session.sent(command, effect);
        self.wire.queue(command);
    }

    fn answered(&mut self, effect: Effect, reply: &Value) {
        self.session.answered(effect, reply);
        if matches!(reply, Value::ServerError(error) if is_read_only(error)) {
            self.demotion.found_read_only();
        }
    }

    pub(super) async fn run(&mut self, command: &Cmd) -> RedisResult<Value> {
        let effect = Effect::of(command).map_err(refused)?;
        self.queue(command, effect);
        if command.is_no_response() {
            self.wire.flush().await?;
            return Ok(Value::Nil);
        }
        let waiting = Waiting(self);
        waiting.0.wire.skip_to_last(1).await?;
        let reply = tree::read(&mut waiting.0.wire).await?;
        waiting.0.answered(effect, &reply);
        Ok(reply)
    }

    /// The replies to all commands, those to the `MULTI` and `EXEC` of an atomic pipeline included.
    pub(super) async fn run_all(&mut self, pipeline: &Pipeline) -> RedisResult<Vec<Value>> {
        let [multi, exec] =
            ["MULTI", "EXEC"].map(|name| pipeline.is_transaction().then(|| cmd(name)));
        let commands = || multi.iter().chain(pipeline.cmd_iter()).chain(&exec);
        let effects: Result<Vec<_>, _> = commands().map(Effect::of).collect();
        let effects = effects.map_err(refused)?;
        for (command, effect) in commands().zip(&effects) {
            self.queue(command, *effect);
        }
        let waiting = Waiting(self);
        waiting.0.wire.skip_to_last(effects.len()).await?;
        let mut replies = Vec::with_capacity(effects.len());
        for _ in &effects {
            replies.push(tree::read(&mut waiting.0.wire).await?);
        }
        for (effect, reply) in effects.into_iter().zip(&replies) {
            waiting.0.answered(effect, reply);
        }
        Ok(replies)
    }
}

/// Held while replies are awaited. A blocked command would take the next element for nobody, so it
/// is ended as soon as its caller is gone, even if the lease goes on.
pub(super) struct Waiting<'a>(pub(super) &'a mut Connection);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        if self.0.may_be_blocked() {
            self.0.wire.hang_up();
        }
    }
}

impl ConnectionLike for Connection {
    fn req_packed_command<'a>(&'a mut self, command: &'a Cmd) -> RedisFuture<'a, Value> {
        match self.cluster {
            None => Box::pin(self.run(command)),
            Some(_) => Box::pin(self.run_in_cluster(command)),
        }
    }

    fn req_packed_commands<'a>(
        &'a mut self,
        pipeline: &'a Pipeline,
        offset: usize,
        count: usize,
    ) -> RedisFuture<'a, Vec<Value>> {
        Box::pin(async move {
            let replies = match self.cluster {
                None => self.run_all(pipeline).await?,
                Some(_) => Box::pin(self.run_all_in_cluster(pipeline)).await?,
            };
            if pipeline.is_transaction() {
                check_transaction(&replies)?;
            }
            Ok(replies.into_iter().skip(offset).take(count).collect())
        })
    }

    fn get_db(&self) -> i64 {
        self.database.into()
    }
}

/// The driver looks only at the reply to `EXEC`, which does not say why it was aborted.
fn check_transaction(replies: &[Value]) -> RedisResult<()> {
    let mut errors = (replies.iter().enumerate()).filter_map(|(index, reply)| match reply {
        Value::ServerError(error) => Some((index, error)),
        _ => None,
    });
    match (errors.next(), errors.next_back()) {
        (None, _) => Ok(()),
        (Some((index @ 1.., cause)), Some((_, last))) if last.code() == "EXECABORT" => {
            let cause = wording(cause);
            let line =
                format!("EXECABORT Transaction discarded because of command {index}: {cause}");
            Err(from_server(line.as_bytes()).into())
        }
        (Some((_, error)), _) => Err(error.clone().into()),
    }
}

pub(super) fn refused(reason: String) -> RedisError {
    (redis::ErrorKind::Client, "not sent", reason).into()
}

impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Connection").finish_non_exhaustive()
    }
}
