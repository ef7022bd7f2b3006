//! The checks of gets, puts and transactions.

use super::rig::{Rig, TARGET};
use super::verdict::{OrSay, Seen, given};
use super::watched::Watched;
use crate::{Adapter, Scope};

impl<A: Adapter> Rig<'_, '_, A> {
    pub(super) async fn gets(&self) -> Seen {
        if self.kit.adapter.as_get().is_some() {
            given(&self.kit.get, "get")?;
        }
        self.pool().await?;
        self.get(TARGET, |request| request).await?;
        self.get(TARGET, |request| request).await
    }

    pub(super) async fn puts(&self) -> Seen {
        if self.kit.adapter.as_put().is_some() {
            given(&self.kit.put, "put")?;
        }
        self.pool().await?;
        (self.stored(self.next_number(), false, "although it was never sent")).await?;
        self.put(TARGET).await?;
        self.put(TARGET).await
    }

    pub(super) async fn transactions(&self) -> Seen {
        let pool = self.pool().await?;
        if !self.has_transactions().await? {
            return Ok(());
        }
        let number = self.next_number();
        let scope = self.scope_with_put(number).await?;
        self.stored(number, false, "before the commit").await?;
        scope.commit().await.or_say("the commit failed")?;
        self.stored(number, true, "at the commit").await?;

        let number = self.next_number();
        let scope = self.scope_with_put(number).await?;
        scope.rollback().await.or_say("the rollback failed")?;
        self.stays_undone(number, "after a rollback").await?;

        let number = self.next_number();
        drop(self.scope_with_put(number).await?);
        (self.stays_undone(number, "after its scope was dropped")).await?;

        let number = self.next_number();
        let scope = self.scope_with_put(number).await?;
        pool.reset();
        drop(scope);
        self.stays_undone(number, "after a disconnect").await
    }

    /// A scope in a transaction, with the put of `number` if the kit has puts.
    pub(super) async fn scope_with_put(&self, number: i64) -> Seen<Scope> {
        let mut scope = self.broker.scope();
        let begun = scope.connection::<Watched<A>>(TARGET).await;
        begun.or_say("the transaction did not begin")?;
        if let Some(put) = &self.kit.put {
            let reply = scope.put(TARGET, (put.request)(number).await).await;
            reply.or_say(&format!("put {number} failed in a scope"))?;
        }
        Ok(scope)
    }

    /// Serves the next callers. One of them commits, and so would commit what was left behind.
    pub(super) async fn stays_undone(&self, number: i64, when: &str) -> Seen {
        self.serve(TARGET).await.or_say(when)?;
        let scope = self.scope_with_put(self.next_number()).await.or_say(when)?;
        (scope.commit().await).or_say(&format!("{when}: the next commit failed"))?;
        self.stored(number, false, when).await
    }
}
