//! Tokens. Only their digests are kept.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use parking_lot::RwLock;
use rusqlite::Row;
use secrecy::SecretString;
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
    /// When it stops being valid, if ever.
    #[schema(value_type = Option<String>)]
    #[serde(serialize_with = "time")]
    expires: Option<SystemTime>,
}

impl Token {
    fn is_valid(&self) -> bool {
        self.expires.is_none_or(|at| SystemTime::now() < at)
    }
}

/// What a token is to be.
pub(super) struct Grant<'a> {
    pub(super) user: &'a str,
    pub(super) role: Role,
    pub(super) label: &'a str,
    pub(super) lasts: Option<Duration>,
}

impl<'a> Grant<'a> {
    fn for_admin(label: &'a str) -> Self {
        Self {
            user: "admin",
            role: Role::Admin,
            label,
            lasts: None,
        }
    }
}

fn written(time: SystemTime) -> String {
    humantime::format_rfc3339_millis(time).to_string()
}

fn time<S: serde::Serializer>(time: &Option<SystemTime>, serializer: S) -> Result<S::Ok, S::Error> {
    time.map(written).serialize(serializer)
}

fn text<S: serde::Serializer>(user: &str, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(user)
}

/// This many random bytes, in a form that fits a URL.
pub(super) fn random_text<const N: usize>() -> Result<String> {
    let bytes = random::<N>().map_err(|error| Error::from_source(ErrorKind::Internal, error))?;
    Ok(BASE64_URL_SAFE_NO_PAD.encode(bytes))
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
            let token = Token {
                id: row.get(1)?,
                user: row.get(2)?,
                role: Role::of(row.get(3)?),
                label: row.get(4)?,
                created: row.get(5)?,
                // One that cannot be read has passed.
                expires: (row.get::<_, Option<String>>(6)?)
                    .map(|at| humantime::parse_rfc3339(&at).unwrap_or(SystemTime::UNIX_EPOCH)),
            };
            Ok((row.get(0)?, token))
        };
        let valid = core.store.read(move |connection| {
            let select =
                "select digest, id, user, admin, label, created, expires from token where revoked is null";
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
        self.valid
            .read()
            .get(&digest)
            .filter(|token| token.is_valid())
            .map(|token| Principal {
                user: token.user.clone(),
                admin: token.role == Role::Admin,
            })
    }

    /// The oldest first.
    pub(super) fn list(&self) -> Vec<Token> {
        let mut tokens: Vec<_> = self
            .valid
            .read()
            .values()
            .filter(|token| token.is_valid())
            .cloned()
            .collect();
        tokens.sort_by_key(|token| token.id);
        tokens
    }

    /// Makes the [`VARIABLE`] an admin's token in the place of its earlier one, unless it has been
    /// revoked. Gives a new token if there is then no admin.
    pub(super) async fn provide_admin(&self) -> Result<Option<SecretString>> {
        let who = Principal::program();
        if let Some(given) =
            crate::secret::optional_variable(VARIABLE)?.filter(|token| !token.is_empty())
        {
            let given = given.trim();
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
                self.add(&who, digest, Grant::for_admin(VARIABLE)).await?;
                for token in earlier {
                    self.revoke(&who, token.id).await?;
                }
            } else if self.holder(given).is_none() {
                tollgate_actors::log!(warn, "the token in {VARIABLE} has been revoked");
            }
        }
        if self.list().iter().any(|token| token.role == Role::Admin) {
            return Ok(None);
        }
        let first = self.create(&who, Grant::for_admin("first token"));
        Ok(Some(first.await?.1))
    }

    pub(super) async fn create(
        &self,
        who: &Principal,
        grant: Grant<'_>,
    ) -> Outcome<(Token, SecretString)> {
        let secret = format!("tg_{}", random_text::<32>()?);
        let digest = self.core.store.key.digest(&secret);
        let token = self.add(who, digest, grant).await?;
        Ok((token, secret.into()))
    }

    async fn add(&self, who: &Principal, digest: Digest, grant: Grant<'_>) -> Outcome<Token> {
        let _one_at_a_time = self.changing.lock().await;
        let Grant {
            user,
            role,
            label,
            lasts,
        } = grant;
        self.valid.write().retain(|_, token| token.is_valid());
        if self.valid.read().len() >= MOST_TOKENS {
            return Err(Fault::Conflict(format!(
                "there are {MOST_TOKENS} tokens; revoke one first"
            )));
        }
        let word = if role == Role::Admin { "admin" } else { "user" };
        let note = AuditEntry::new(who, "create token", user).keys([word]);
        let (user, label) = (Arc::<str>::from(user), label.to_owned());
        let token = self.core.store.write(note, move |connection| {
            let (created, expires) = (now(), lasts.map(|time| SystemTime::now() + time));
            connection.execute(
                "insert into token (digest, user, admin, label, created, expires) values (?, ?, ?, ?, ?, ?)",
                (digest, &*user, role == Role::Admin, &label, &created, expires.map(written)),
            )?;
            let id = connection.last_insert_rowid();
            Ok(Token {
                id,
                user,
                role,
                label,
                created,
                expires,
            })
        });
        let token = token.await?;
        self.valid.write().insert(digest, token.clone());
        Ok(token)
    }

    pub(super) async fn revoke(&self, who: &Principal, id: i64) -> Outcome<()> {
        let _one_at_a_time = self.changing.lock().await;
        let (found, others): (Vec<_>, Vec<_>) =
            self.list().into_iter().partition(|token| token.id == id);
        let token = found
            .first()
            .ok_or_else(|| Fault::Unknown(format!("no valid token has the id {id}")))?;
        if token.role == Role::Admin && !others.iter().any(|other| other.role == Role::Admin) {
            return Err(Fault::Conflict(
                "this is the last admin token; create another first".into(),
            ));
        }
        let note = AuditEntry::new(who, "revoke token", &token.user).keys([id]);
        let revoke = move |connection: &rusqlite::Connection| {
            Ok(connection.execute("update token set revoked = ? where id = ?", (now(), id))?)
        };
        self.core.store.write(note, revoke).await?;
        self.valid.write().retain(|_, token| token.id != id);
        Ok(())
    }
}
