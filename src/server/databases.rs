//! The registry as the PostgreSQL listener sees it: tokens are passwords, and resources are databases.

use std::sync::Arc;

use super::app::App;
use super::holders::Kind;
use super::problem::Problem;
use super::redactor::Redactor;
use crate::adapter::BoxFuture;
use crate::listen::{Accounts, Admission, Database, Refusal, Salt, Terms, Verifier};
use crate::postgres::Postgres;
use crate::registry::core::Principal;
use crate::registry::entry::{Access, Entry};
use crate::{Adapter, Error, Pool};

pub(super) struct Users(pub(super) Arc<App>);

/// One user's way to the resource of one name.
struct Grant {
    app: Arc<App>,
    token: i64,
    name: String,
}

struct Opened(Grant, Pool<Postgres>);

impl Grant {
    /// A resource that the user may not use is one that does not exist.
    fn entry(&self) -> Result<(Principal, Arc<Entry>, Access), Refusal> {
        let revoked = || {
            Refusal::new(
                "authentication",
                "28000",
                "the token has expired or has been revoked",
            )
        };
        let who = self.app.tokens.holder_of(self.token).ok_or_else(revoked)?;
        match self.app.core().visible(&who, &self.name) {
            Ok((entry, access)) if entry.type_name().is_none_or(|name| name == Postgres::NAME) => {
                Ok((who, entry, access))
            }
            _ => Err(Refusal::no_database(&self.name)),
        }
    }

    fn explain(&self, error: &Error) -> String {
        let Ok((_, entry, access)) = self.entry() else {
            return "you may no longer use this database".to_owned();
        };
        let mut redactor = Redactor::default();
        redactor.over(&entry, access);
        redactor.problem(error).detail
    }
}

impl Accounts for Users {
    fn salt(&self, user: &str) -> Salt {
        self.0.tokens.salt(user)
    }

    fn verifiers(&self, user: &str) -> Vec<(i64, Verifier)> {
        self.0.tokens.verifiers(user)
    }

    fn open<'a>(
        &'a self,
        _: &'a str,
        token: i64,
        name: &'a str,
    ) -> BoxFuture<'a, Result<Arc<dyn Database>, Refusal>> {
        Box::pin(async move {
            let grant = Grant {
                app: self.0.clone(),
                token,
                name: name.to_owned(),
            };
            grant.entry()?;
            self.0.core().first_try(name).await;
            let unavailable = |detail| {
                Refusal::new(
                    "unavailable",
                    "57P03",
                    format!("database \"{name}\" is not accepting connections"),
                )
                .with_detail(detail)
            };
            if let Some(error) = grant.entry()?.1.refusal() {
                return Err(unavailable(grant.explain(&error)));
            }
            let pool = self.0.registry.broker().pool(name).await;
            let pool = pool.map_err(|error| unavailable(grant.explain(&error)))?;
            Ok(Arc::new(Opened(grant, pool)) as _)
        })
    }
}

impl Database for Opened {
    fn pool(&self) -> &Pool<Postgres> {
        &self.1
    }

    fn terms(&self) -> Result<Terms, Refusal> {
        let (_, entry, access) = self.0.entry()?;
        Ok(Terms {
            id: entry.id,
            password: self.0.token,
            keeps_connections: entry.definition.text("pool_mode") == Some("session"),
            allows_high_priority: access == Access::Manage,
            is_capped: entry.max_per_user().is_some(),
        })
    }

    fn admit(&self) -> BoxFuture<'_, Result<Admission, Refusal>> {
        Box::pin(async {
            let (app, (who, entry, _)) = (&self.0.app, self.0.entry()?);
            let holding = app.holders.begin(&who.user, Kind::Session);
            let capped = |problem: Problem| {
                Refusal::new("overloaded", "53300", "too many connections for this user")
                    .with_detail(problem.detail)
            };
            let time_left = holding
                .join(app.core(), &entry, None)
                .await
                .map_err(capped)?;
            let ended = async move {
                let holding = holding;
                holding.ended.cancelled().await;
            };
            Ok(Admission {
                time_left,
                ended: Some(Box::pin(ended)),
            })
        })
    }

    fn explain(&self, error: &Error) -> String {
        self.0.explain(error)
    }
}
