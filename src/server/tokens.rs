//! Tokens. Only their digests are kept.

use std::collections::HashMap;
use std::sync::{Arc, PoisonError, RwLock};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use rusqlite::Row;
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::registry::core::{Core, Fault, Outcome, Principal};
use crate::registry::store::key::random;
use crate::registry::store::{AuditEntry, now};
use crate::{Error, ErrorKind, Result};

const VARIABLE: &str = "TOLLGATE_ADMIN_TOKEN";
const MOST_TOKENS: usize = 10_000;

/// What a token's holder may do.
#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub(super) enum Role {
    #[default]
    User,
    Admin,
}

impl Role {
    pub(super) fn of(admin: bool) -> Self {
        if admin { Self::Admin } else { Self::User }
    }
}

/// A token, without its secret.
#[derive(Clone, Serialize, ToSchema)]
pub(super) struct Token {
    id: i64,
    /// Who holds it. Resources belong to a user, whichever token made them.
    #[schema(value_type = String)]
    #[serde(serialize_with = "text")]
    user: Arc<str>,
    role: Role,
    label: String,
    created: String,
}

fn text<S: serde::Serializer>(user: &str, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(user)
}

type Digest = [u8; 32];

pub(super) struct Tokens {
    core: Arc<Core>,
    /// Those that are not revoked.
    valid: RwLock<HashMap<Digest, Token>>,
    changing: tokio::sync::Mutex<()>,
}

impl Tokens {
    pub(super) async fn load(core: Arc<Core>) -> Result<Self> {
        let token = |row: &Row<'_>| {
            let (digest, id, user, admin, label, created) =
                <(_, _, String, _, _, _)>::try_from(row)?;
            let (user, role) = (user.into(), Role::of(admin));
            Ok((
                digest,
                Token {
                    id,
                    user,
                    role,
                    label,
                    created,
                },
            ))
        };
        let valid = core.store.read(move |connection| {
            let select =
                "select digest, id, user, admin, label, created from token where revoked is null";
            Ok(connection
                .prepare(select)?
                .query_map([], token)?
                .collect::<Result<_, _>>()?)
        });
        let (valid, changing) = (RwLock::new(valid.await?), Default::default());
        Ok(Self {
            core,
            valid,
            changing,
        })
    }

    pub(super) fn holder(&self, token: &str) -> Option<Principal> {
        let digest = self.core.store.key.digest(token);
        let valid = self.valid.read().unwrap_or_else(PoisonError::into_inner);
        valid.get(&digest).map(|token| Principal {
            user: token.user.clone(),
            admin: token.role == Role::Admin,
        })
    }

    /// The oldest first.
    pub(super) fn list(&self) -> Vec<Token> {
        let valid = self.valid.read().unwrap_or_else(PoisonError::into_inner);
        let mut tokens: Vec<_> = valid.values().cloned().collect();
        tokens.sort_by_key(|token| token.id);
        tokens
    }

    /// Makes `given` an admin's token in the place of the variable's earlier one, unless it has been
    /// revoked. Gives a new token if there is then no admin.
    pub(super) async fn provide_admin(
        &self,
        given: Option<&SecretString>,
    ) -> Result<Option<SecretString>> {
        let actor = Principal::program();
        if let Some(given) = given.map(|token| token.expose_secret().trim()) {
            if given.is_empty() || !given.bytes().all(|byte| byte.is_ascii_graphic()) {
                let message =
                    format!("{VARIABLE} must be ASCII letters, digits and marks, without spaces");
                return Err(Error::new(ErrorKind::Settings, message));
            }
            let digest = self.core.store.key.digest(given);
            let select = "select count(*) from token where digest = ?";
            let count = move |connection: &mut rusqlite::Connection| {
                Ok(connection.query_one(select, [digest], |row| row.get::<_, bool>(0))?)
            };
            if !self.core.store.read(count).await? {
                let mut earlier = self.list();
                earlier.retain(|token| token.label == VARIABLE);
                self.add(&actor, digest, "admin", Role::Admin, VARIABLE)
                    .await?;
                for token in earlier {
                    self.revoke(&actor, token.id).await?;
                }
            } else if self.holder(given).is_none() {
                tollgate_actors::log!(warn, "the token in {VARIABLE} has been revoked");
            }
        }
        if self.list().iter().any(|token| token.role == Role::Admin) {
            return Ok(None);
        }
        Ok(Some(
            self.create(&actor, "admin", Role::Admin, "first token")
                .await?
                .1,
        ))
    }

    pub(super) async fn create(
        &self,
        actor: &Principal,
        user: &str,
        role: Role,
        label: &str,
    ) -> Outcome<(Token, SecretString)> {
        let bytes =
            random::<32>().map_err(|error| Error::from_source(ErrorKind::Internal, error))?;
        let secret = format!("tg_{}", BASE64_URL_SAFE_NO_PAD.encode(bytes));
        let token = self
            .add(
                actor,
                self.core.store.key.digest(&secret),
                user,
                role,
                label,
            )
            .await?;
        Ok((token, secret.into()))
    }

    async fn add(
        &self,
        actor: &Principal,
        digest: Digest,
        user: &str,
        role: Role,
        label: &str,
    ) -> Outcome<Token> {
        let _one_at_a_time = self.changing.lock().await;
        if self
            .valid
            .read()
            .unwrap_or_else(PoisonError::into_inner)
            .len()
            >= MOST_TOKENS
        {
            return Err(Fault::Conflict(format!(
                "there are {MOST_TOKENS} tokens; revoke one first"
            )));
        }
        let note = AuditEntry::new(actor, "create token", user).keys([if role == Role::Admin {
            "admin"
        } else {
            "user"
        }]);
        let (user, label) = (Arc::<str>::from(user), label.to_owned());
        let token = self.core.store.write(note, move |connection| {
            let created = now();
            connection.execute(
                "insert into token (digest, user, admin, label, created) values (?, ?, ?, ?, ?)",
                (digest, &*user, role == Role::Admin, &label, &created),
            )?;
            let id = connection.last_insert_rowid();
            Ok(Token {
                id,
                user,
                role,
                label,
                created,
            })
        });
        let token = token.await?;
        (self.valid.write().unwrap_or_else(PoisonError::into_inner)).insert(digest, token.clone());
        Ok(token)
    }

    pub(super) async fn revoke(&self, actor: &Principal, id: i64) -> Outcome<()> {
        let _one_at_a_time = self.changing.lock().await;
        let (found, others): (Vec<_>, Vec<_>) =
            self.list().into_iter().partition(|token| token.id == id);
        let token = found
            .first()
            .ok_or_else(|| Fault::Unknown(format!("no valid token has the id {id}")))?;
        if !others.iter().any(|other| other.role == Role::Admin) {
            return Err(Fault::Conflict(
                "this is the last admin token; create another first".into(),
            ));
        }
        let note = AuditEntry::new(actor, "revoke token", &token.user).keys([id]);
        let revoke = move |connection: &rusqlite::Connection| {
            Ok(connection.execute("update token set revoked = ? where id = ?", (now(), id))?)
        };
        self.core.store.write(note, revoke).await?;
        (self.valid.write().unwrap_or_else(PoisonError::into_inner))
            .retain(|_, token| token.id != id);
        Ok(())
    }
}
