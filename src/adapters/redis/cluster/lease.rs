//! The commands and pipelines of a lease, each on its node.

use redis::{Cmd, Pipeline, RedisError, RedisResult, Value};

use super::keys::Aim;
use crate::Error;
use crate::adapters::redis::connection::{Connection, refused};
use crate::adapters::redis::error::wording;
use crate::adapters::redis::session::Effect;

fn first_with_key<'a>(mut commands: impl Iterator<Item = &'a Cmd>) -> Option<&'a Cmd> {
    commands.find(|command| matches!(Aim::of(command), Aim::Slot(_)))
}

fn unrouted(error: Error) -> RedisError {
    match error.kind() {
        crate::ErrorKind::Request => refused(error.to_string()),
        _ => std::io::Error::other(error).into(),
    }
}

impl Connection {
    /// Runs a command on its node, wherever that turns out to be.
    pub(in crate::adapters::redis) async fn run_in_cluster(
        &mut self,
        command: &Cmd,
    ) -> RedisResult<Value> {
        self.route(command).await.map_err(unrouted)?;
        let (was_in_transaction, mut redirects) = (self.session.in_transaction, 0);
        loop {
            let reply = self.run(command).await?;
            let Value::ServerError(error) = &reply else {
                if let (Some(cluster), Aim::EveryLink) = (&mut self.cluster, Aim::of(command)) {
                    cluster.change_others(command).await;
                }
                return Ok(reply);
            };
            // A `WATCH` that is redirected has begun nothing.
            self.session.in_transaction &=
                was_in_transaction || !matches!(error.code(), "MOVED" | "ASK");
            if !(self
                .follow(command, wording(error).as_bytes(), &mut redirects)
                .await)
                .map_err(unrouted)?
            {
                return Ok(reply);
            }
        }
    }

    /// A transaction goes to the node of its first key. Other commands go together if they can.
    pub(in crate::adapters::redis) async fn run_all_in_cluster(
        &mut self,
        pipeline: &Pipeline,
    ) -> RedisResult<Vec<Value>> {
        let in_transaction = pipeline.is_transaction() || self.session.in_transaction;
        // Before any is sent, since a refusal says that none was.
        if let Some(cluster) = &self.cluster {
            let check = |command| cluster.check(command, in_transaction);
            pipeline.cmd_iter().try_for_each(check).map_err(unrouted)?;
        }
        let Some(first) = first_with_key(pipeline.cmd_iter()).filter(|_| pipeline.is_transaction())
        else {
            return self.run_each_in_cluster(pipeline).await;
        };
        let (is_watching, mut redirects) = (self.session.in_transaction, 0);
        self.route(first).await.map_err(unrouted)?;
        loop {
            let replies = self.run_all(pipeline).await?;
            let error = |reply: &Value| match reply {
                Value::ServerError(error) => Some(wording(error)),
                _ => None,
            };
            // After a `WATCH`, it could only run without that.
            let has_run = replies.last().and_then(error).is_none();
            let Some(line) = replies
                .iter()
                .find_map(error)
                .filter(|_| !has_run && !is_watching)
            else {
                return Ok(replies);
            };
            if !(self.follow(first, line.as_bytes(), &mut redirects).await).map_err(unrouted)? {
                return Ok(replies);
            }
        }
    }

    async fn run_each_in_cluster(&mut self, pipeline: &Pipeline) -> RedisResult<Vec<Value>> {
        if pipeline.is_transaction() || self.session.in_transaction {
            return self.run_all(pipeline).await;
        }
        let effects: Result<Vec<_>, _> = pipeline.cmd_iter().map(Effect::of).collect();
        let is_plain = effects
            .map_err(refused)?
            .iter()
            .all(|one| *one == Effect::None);
        if let Some(first) = first_with_key(pipeline.cmd_iter()) {
            self.route(first).await.map_err(unrouted)?;
        }
        let is_here =
            |command| self.cluster.as_ref().and_then(|one| one.place_for(command)) == Some(0);
        let mut replies = match is_plain && pipeline.cmd_iter().all(is_here) {
            true => self.run_all(pipeline).await?,
            false => Vec::new(),
        };
        for (nth, command) in pipeline.cmd_iter().enumerate() {
            let is_redirect = |error| {
                (self.cluster.as_ref())
                    .is_some_and(|one| one.is_redirect(wording(error).as_bytes()))
            };
            match replies.get(nth) {
                Some(Value::ServerError(error)) if is_redirect(error) => {
                    replies[nth] = self.run_in_cluster(command).await?
                }
                Some(_) => {}
                None => replies.push(self.run_in_cluster(command).await?),
            }
        }
        Ok(replies)
    }
}
