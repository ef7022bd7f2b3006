//! Running a scope's work again after a conflict with another transaction.

use tokio::time::sleep;

use super::attempt::{Attempt, attempt};
use super::open::OpenScope;
use super::participant::Participant;
use super::{Scope, State};
use crate::policy::attempts::Attempts;
use crate::{Cause, Error, ErrorKind};

fn is_conflict(error: &Error) -> bool {
    let causes = [Some(Cause::SerializationFailure), Some(Cause::Deadlock)];
    error.is_retry_safe() && causes.contains(&error.cause())
}

impl Scope {
    /// Runs `work` and commits it, or rolls it back if it fails.
    ///
    /// After a serialization failure or a deadlock it runs again, in a new scope with the same
    /// rules: up to 20 times within the [`deadline`](Self::deadline), after a growing pause. That
    /// holds for the client that [`connection`](Self::connection) lends from PostgreSQL and MySQL too,
    /// whatever the type of the error. Work of which any part has taken effect is not repeated.
    ///
    /// ```
    /// # use tollgate_actors::{Broker, Isolation, Result};
    /// # async fn example(broker: Broker) -> Result<()> {
    /// let scope = broker.scope().isolation(Isolation::Serializable);
    /// scope.run(|mut scope| async move {
    ///     scope.put("bank", "update account set balance = balance - 5 where id = 1").await?;
    ///     scope.put("bank", "update account set balance = balance + 5 where id = 2").await?;
    ///     Ok(())
    /// }).await
    /// # }
    /// ```
    pub async fn run<T, E: From<Error>, F: Future<Output = Result<T, E>>>(
        mut self,
        mut work: impl FnMut(Attempt<Self>) -> F,
    ) -> Result<T, E> {
        let rules = self.take_open()?;
        if !rules.participants.is_empty() {
            let message = "`run` needs a scope that has used no resource yet";
            return Err(Error::new(ErrorKind::Request, message).into());
        }
        let mut attempts = Attempts::until(rules.options.deadline);
        loop {
            let mut open = OpenScope::new(rules.broker.clone());
            open.options = rules.options.clone();
            let state = State::Open(Box::new(open));
            let (outcome, mut scope) = attempt(Self { state }, &mut work).await?;
            let (has_conflict, error) = match outcome {
                Ok(done) => match scope.commit().await {
                    Ok(()) => return Ok(done),
                    Err(error) => (is_conflict(&error), error.into()),
                },
                Err(error) => {
                    let has_conflict = scope.has_conflict().await;
                    (scope.rollback().await.is_ok() && has_conflict, error)
                }
            };
            match attempts.next_pause().filter(|_| has_conflict) {
                Some(pause) => sleep(pause).await,
                None => return Err(error),
            }
        }
    }

    async fn has_conflict(&mut self) -> bool {
        let participants = match &mut self.state {
            State::Open(open) => &mut open.participants,
            State::Failed(error) => return is_conflict(error),
            State::Interrupted => return false,
        };
        let mut has_conflict = false;
        for participant in participants.iter_mut().filter(|one| !one.is_streaming()) {
            has_conflict |= match participant.finish().await {
                Ok(()) => participant.connection().has_conflict().await,
                Err(error) => is_conflict(&error),
            };
        }
        has_conflict && !participants.iter().any(Participant::may_have_taken_effect)
    }
}
