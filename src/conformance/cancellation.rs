//! Dropping each kind of call after 0, 1, 2… polls, until it finishes within them.

use std::pin::pin;

use futures_util::future::{Either, select};

use super::rig::{Rig, STATE_PASSED, TARGET};
use super::verdict::{OrSay, Seen, require};
use super::watched::{Call, Trap, Watched, at_most};
use crate::{Adapter, BoxError, Pool};

const MOST_POLLS: usize = 1000;

/// A quick server lets a call pass an await without pausing, so one finish proves little.
const FINISHES: usize = 3;

#[derive(Clone, Copy)]
enum Setting {
    Alone,
    InScope,
}

/// Gives `cut` one more poll each time it says that its call was cut short.
async fn at_each_poll(name: &str, cut: impl AsyncFn(usize) -> Seen<bool>) -> Seen {
    let (mut polls, mut finishes) = (0, 0);
    while finishes < FINISHES {
        let endless = format!("the {name} needs more than {MOST_POLLS} polls");
        require(polls <= MOST_POLLS, endless)?;
        match (cut(polls).await).or_say(&format!("the {name} that was given {polls} polls"))? {
            true => polls += 1,
            false => finishes += 1,
        }
    }
    Ok(())
}

impl<A: Adapter> Rig<'_, '_, A> {
    pub(super) async fn cancellation(&self) -> Seen {
        use Setting::{Alone, InScope};
        let pool = self.pool().await?;
        self.serve(TARGET).await?;
        let (gets, puts) = (self.kit.get.is_some(), self.kit.put.is_some());
        let transacts = self.has_transactions().await?;
        for (applies, name, call, setting) in [
            (true, "connect", Call::Connect, Alone),
            (true, "ping", Call::Ping, Alone),
            (true, "reset", Call::Reset, Alone),
            (gets, "get", Call::Get, Alone),
            (puts, "put", Call::Put, Alone),
            (transacts, "begin", Call::Begin, InScope),
            (transacts && puts, "put in a scope", Call::Put, InScope),
            (transacts, "commit", Call::Commit, InScope),
            (transacts, "acknowledgement", Call::Acknowledge, InScope),
            (transacts, "rollback", Call::Rollback, InScope),
        ] {
            if applies {
                let cut = async |polls| self.cut(&pool, call, setting, polls).await;
                at_each_poll(name, cut).await?;
            }
        }
        if let Some(dirt) = self.dirt() {
            let leave = async |on: &mut A::Connection| (dirt.leave)(on, &&()).await;
            (self.cut_on_lease(&pool, "`leave` on a lease", leave)).await?;
        }
        if let Some(calls) = &self.kit.calls {
            let ask = async |on: &mut A::Connection| {
                (calls.ask)(on, self.next_number(), &&()).await.map(drop)
            };
            self.cut_on_lease(&pool, "request on a lease", ask).await?;
            let fail = async |on: &mut A::Connection| match (calls.fail)(on, &&()).await {
                Ok(()) => Err("it succeeded".into()),
                Err(_) => Ok(()),
            };
            (self.cut_on_lease(&pool, "failing request on a lease", fail)).await?;
        }
        self.close_and_count().await
    }

    /// The broker does not see such a call, so only the adapter can know that it was dropped.
    async fn cut_on_lease(
        &self,
        pool: &Pool<Watched<A>>,
        name: &str,
        call: impl AsyncFn(&mut A::Connection) -> Result<(), BoxError>,
    ) -> Seen {
        let cut = async |polls| {
            let mut lease = self.lease(pool).await?;
            let outcome = at_most(polls, call(&mut lease)).await;
            drop(lease);
            let was_cut = outcome.transpose().or_say("the call")?.is_none();
            self.serve_next(pool).await.or_say("the next caller")?;
            Ok(was_cut)
        };
        at_each_poll(name, cut).await
    }

    /// Makes a call and serves the next caller. Says whether the call was cut short.
    async fn cut(
        &self,
        pool: &Pool<Watched<A>>,
        call: Call,
        setting: Setting,
        polls: usize,
    ) -> Seen<bool> {
        let (number, mut log) = (self.next_number(), self.log.subscribe());
        let was_cut = {
            let sprung = pin!(log.wait_for(|log| log.trap == Trap::Sprung));
            let work = pin!(self.provoke(pool, call, setting, polls, number));
            match select(sprung, work).await {
                Either::Left(_) => true,
                Either::Right((outcome, _)) => outcome.map(|()| false)?,
            }
        };
        let was_cut = was_cut || self.log.borrow().trap == Trap::Sprung;
        self.log.send_modify(|log| log.trap = Trap::Off);
        match (setting, call) {
            (Setting::InScope, Call::Begin | Call::Put | Call::Rollback) => {
                self.stays_undone(number, "without a commit").await?;
            }
            _ => self.serve(TARGET).await.or_say("the next caller")?,
        }
        if let (Call::Reset, Some(dirt)) = (call, &self.kit.dirt) {
            let mut lease = self.lease(pool).await?;
            require(self.is_clean(dirt, &mut lease).await?, STATE_PASSED)?;
        }
        Ok(was_cut)
    }

    async fn provoke(
        &self,
        pool: &Pool<Watched<A>>,
        call: Call,
        setting: Setting,
        polls: usize,
        number: i64,
    ) -> Seen {
        // With the lease in hand, no call of the last round can still fall into the trap.
        let mut lease = self.lease(pool).await?;
        self.log
            .send_modify(|log| log.trap = Trap::Set(call, polls));
        match call {
            Call::Connect => lease.discard(),
            Call::Reset => {
                if let Some(dirt) = &self.kit.dirt {
                    ((dirt.leave)(&mut lease, &&()).await).or_say("`leave` failed")?;
                }
                lease.mark_dirty();
                drop(lease);
            }
            _ => drop(lease),
        }
        match (setting, call) {
            (Setting::Alone, Call::Ping) => self.ping(TARGET).await,
            (Setting::Alone, Call::Get) => self.get(TARGET, |request| request).await,
            (Setting::Alone, Call::Put) => self.put(TARGET).await,
            (Setting::Alone, _) => self.lease(pool).await.map(drop),
            (Setting::InScope, Call::Commit | Call::Acknowledge) => {
                let scope = self.scope_with_put(number).await?;
                scope.commit().await.or_say("the commit failed")
            }
            (Setting::InScope, _) => {
                let scope = self.scope_with_put(number).await?;
                scope.rollback().await.or_say("the rollback failed")
            }
        }
    }
}
