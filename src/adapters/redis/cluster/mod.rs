//! A connection to a cluster: a link to each node that its holders have needed.
//!
//! One link is the connection's present one, and all other code knows only that. Before a command,
//! the link to its node takes that place.

mod keys;
mod lease;
mod topology;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use redis::{Cmd, cmd};

use self::keys::Aim;
pub(super) use self::topology::Topology;
use super::Connection;
use super::connection::Link;
use super::error::from_driver;
use super::login::Login;
use super::params::Params;
use super::session::Effect;
use super::wire::Wire;
use crate::adapter::Condition;
use crate::adapters::text::bad_request;
use crate::{Cause, Error, ErrorKind, Result};

/// How often one command follows a redirect, or waits for a slot that is being moved.
const MOST_REDIRECTS: u8 = 16;

pub(super) struct Cluster {
    topology: Arc<Topology>,
    /// The node of the present link.
    present: u32,
    pub(super) others: Vec<(u32, Link)>,
    /// What has changed the session since its reset, which each new link runs too.
    set_up: Vec<Cmd>,
}

/// Why a node has not run a command.
enum Redirect<'a> {
    Moved(u16, &'a str),
    Ask(u16, &'a str),
    TryAgain,
}

impl<'a> Redirect<'a> {
    fn of(line: &'a [u8]) -> Option<Self> {
        let mut words = str::from_utf8(line).ok()?.split(' ');
        Some(match words.next()? {
            "MOVED" => Self::Moved(words.next()?.parse().ok()?, words.next()?),
            "ASK" => Self::Ask(words.next()?.parse().ok()?, words.next()?),
            "TRYAGAIN" => Self::TryAgain,
            _ => return None,
        })
    }
}

impl Cluster {
    /// A link to one of the nodes that the pool knows, so that it does not depend on the URL's.
    pub(super) async fn rejoin(topology: &Arc<Topology>, login: &Login) -> Option<(Self, Link)> {
        let (mut nodes, primaries) = (topology.candidates(), std::cell::OnceCell::new());
        nodes.retain(|node| {
            primaries
                .get_or_init(|| topology.primaries())
                .contains(&node.index)
        });
        for node in nodes.iter().take(2) {
            if let Ok(link) = node.connect(login, topology).await {
                return Some((Self::new(topology, node.index, login), link));
            }
        }
        None
    }

    /// From the link to the URL's node.
    pub(super) async fn join(
        topology: &Arc<Topology>,
        wire: &mut Wire,
        params: &Params,
        login: &Login,
    ) -> Result<Self> {
        let node = topology.learn(wire, params).await.map_err(|error| match error.kind() {
            ErrorKind::Request => Error::new(
                ErrorKind::Settings,
                format!("cannot list the cluster's nodes: {error}; to use this node alone, add `cluster=false` to the URL"),
            ),
            _ => Error::new(ErrorKind::Connection, error.reason()),
        })?;
        node.adopt(wire);
        Ok(Self::new(topology, node.index, login))
    }

    fn new(topology: &Arc<Topology>, present: u32, login: &Login) -> Self {
        topology.monitor(login);
        Self {
            topology: topology.clone(),
            present,
            others: Vec::new(),
            set_up: Vec::new(),
        }
    }

    /// Where the link for a command is: 0 for the present one, and 1 for the first of the others.
    /// `None` if it takes more than sending it there.
    #[inline]
    pub(super) fn place_for(&self, command: &Cmd) -> Option<usize> {
        match Aim::of(command) {
            Aim::Slot(slot) => match self.topology.owner(slot)? {
                node if node == self.present => Some(0),
                node => Some(1 + self.others.iter().position(|(known, _)| *known == node)?),
            },
            Aim::AnyNode => Some(0),
            Aim::EveryPrimary | Aim::EveryLink | Aim::WholeKeyspace => None,
        }
    }

    /// Whether this error of a command that is no script is a redirect. It learns from one.
    pub(super) fn is_redirect(&self, line: &[u8]) -> bool {
        let redirect = Redirect::of(line);
        if let Some(Redirect::Moved(slot, address)) = redirect {
            self.topology.doubt();
            // Another link may have had it, so a host that is left out is not guessed.
            let named = Some(address).filter(|address| !address.starts_with(':'));
            (named.and_then(|address| self.topology.named(address, self.present)))
                .inspect(|node| self.topology.set_owner(slot, *node));
        }
        redirect.is_some()
    }

    /// Refuses a command that would reach one node as if that were all.
    fn check(&self, command: &Cmd, in_transaction: bool) -> Result<()> {
        let is_partial = match Aim::of(command) {
            Aim::WholeKeyspace => true,
            Aim::EveryPrimary | Aim::EveryLink => in_transaction,
            Aim::Slot(_) | Aim::AnyNode => false,
        };
        if is_partial && self.topology.primaries().len() > 1 {
            return Err(bad_request(
                "in a cluster, this command would reach one node only; send it to each primary, \
                 with `cluster=false` in its URL",
            )
            .with_cause(Cause::EveryRecord));
        }
        Ok(())
    }

    /// Gives the other links a change that the present one has taken.
    async fn change_others(&mut self, command: &Cmd) {
        self.set_up.push(command.clone());
        for (node, mut link) in std::mem::take(&mut self.others) {
            if link.wire.is_settled() && link.wire.ask::<()>(command).await.is_ok() {
                self.others.push((node, link));
            }
        }
    }

    /// Resets the other links, and closes those that cannot be.
    pub(super) async fn reset_others(&mut self, login: &Login) {
        self.set_up.clear();
        let resets = std::mem::take(&mut self.others)
            .into_iter()
            .map(async |(node, mut link)| {
                (link.wire.is_settled() && login.again(&mut link.wire, &[]).await.is_ok())
                    .then_some((node, link))
            });
        self.others = Vec::from_iter(join_all(resets).await.into_iter().flatten());
    }

    /// Closes those of the other links that have failed, and says whether the rest are idle.
    pub(super) fn tidy(&mut self) -> bool {
        self.others
            .retain_mut(|(_, link)| link.wire.condition() != Condition::Broken);
        self.others.iter().all(|(_, link)| link.wire.is_settled())
    }
}

impl Connection {
    /// Makes the link to this node the present one.
    async fn turn_to(&mut self, node: u32) -> Result<()> {
        let Some(cluster) = self
            .cluster
            .as_mut()
            .filter(|cluster| cluster.present != node)
        else {
            return Ok(());
        };
        cluster.tidy();
        let mut link = match cluster.others.iter().position(|(known, _)| *known == node) {
            Some(place) => cluster.others.swap_remove(place).1,
            None => match Box::pin(open(cluster, node, &self.login)).await {
                Ok(link) => link,
                // A new connection would ask for the password again.
                Err(error) if error.kind() == ErrorKind::Authentication => {
                    self.wire.mark_broken();
                    return Err(Error::new(ErrorKind::Connection, error.reason()).caused_by(error));
                }
                // The connection stays good for the other nodes.
                Err(error) => {
                    let ours = Error::new(
                        ErrorKind::Overloaded,
                        format!("a node of the cluster cannot be reached: {error}"),
                    );
                    return Err(ours.caused_by(error).with_cause(Cause::Unavailable));
                }
            },
        };
        link.wire.holder = self.wire.holder.take();
        std::mem::swap(&mut link.wire, &mut self.wire);
        std::mem::swap(&mut link.identity, &mut self.identity);
        cluster
            .others
            .push((std::mem::replace(&mut cluster.present, node), link));
        Ok(())
    }

    /// Turns to the node for a command, unless a transaction has begun on the present one. One that is
    /// for every primary is run on all others first.
    pub(super) async fn route(&mut self, command: &Cmd) -> Result<()> {
        let Some(cluster) = &self.cluster else {
            return Ok(());
        };
        cluster.check(command, self.session.in_transaction)?;
        let primaries = match Aim::of(command) {
            _ if self.session.in_transaction => return Ok(()),
            Aim::Slot(slot) => {
                let owner = cluster.topology.owner(slot);
                return self.turn_to(owner.unwrap_or(cluster.present)).await;
            }
            Aim::AnyNode | Aim::EveryLink => return Ok(()),
            Aim::EveryPrimary | Aim::WholeKeyspace => cluster.topology.primaries(),
        };
        let Some((last, others)) = primaries.split_last() else {
            return Ok(());
        };
        for node in others {
            self.turn_to(*node).await?;
            self.wire.ask::<()>(command).await.map_err(from_driver)?;
        }
        self.turn_to(*last).await
    }

    /// After the error `line`: whether the command has not run, and is to be sent again on what is now
    /// the present link. `redirects` counts for one command.
    pub(super) async fn follow(
        &mut self,
        command: &Cmd,
        line: &[u8],
        redirects: &mut u8,
    ) -> Result<bool> {
        let (Some(cluster), Some(redirect)) = (&self.cluster, Redirect::of(line)) else {
            return Ok(false);
        };
        let (topology, sender) = (cluster.topology.clone(), cluster.present);
        *redirects += 1;
        // A script can return any error, after any of its writes.
        let is_script = Effect::of(command) == Ok(Effect::Script);
        let (slot, address) = match redirect {
            _ if self.session.in_transaction || *redirects > MOST_REDIRECTS => {
                // The caller's next attempt finds the node.
                cluster.is_redirect(line);
                return Ok(false);
            }
            Redirect::Moved(slot, address) | Redirect::Ask(slot, address) => (slot, address),
            Redirect::TryAgain if is_script => return Ok(false),
            Redirect::TryAgain => {
                tokio::time::sleep(Duration::from_millis(2) * u32::from(*redirects)).await;
                return self.route(command).await.map(|()| true);
            }
        };
        if topology.named(address, sender).is_none() {
            topology
                .learn_from(&mut self.wire, sender)
                .await
                .map_err(unsent)?;
        }
        // Only to a node that the cluster lists, since it is given the password.
        let node = topology
            .named(address, sender)
            .filter(|node| *node != sender);
        let Some(node) = node.filter(|_| !is_script || Aim::of(command) == Aim::Slot(slot)) else {
            return Ok(false);
        };
        if *redirects > 3 {
            // Two nodes name each other until one of them hears the news.
            tokio::time::sleep(Duration::from_millis(2) * u32::from(*redirects)).await;
        }
        if let Redirect::Moved(..) = redirect {
            topology.set_owner(slot, node);
            topology.doubt();
        }
        self.turn_to(node).await?;
        if let Redirect::Ask(..) = redirect {
            self.wire.queue(&cmd("ASKING"));
        }
        Ok(true)
    }
}

fn unsent(error: Error) -> Error {
    Error::new(ErrorKind::Connection, error.reason()).caused_by(error)
}

async fn open(cluster: &Cluster, node: u32, login: &Login) -> Result<Link> {
    let mut link = cluster
        .topology
        .node(node)
        .connect(login, &cluster.topology)
        .await?;
    for command in &cluster.set_up {
        link.wire.ask::<()>(command).await.map_err(from_driver)?;
    }
    Ok(link)
}
