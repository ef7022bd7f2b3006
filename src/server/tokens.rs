//! Tokens. Only their digests are kept, and what checks a SCRAM proof of each.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use parking_lot::RwLock;
use rusqlite::Row;
use secrecy::SecretString;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::listen::{Salt, Verifier};
use crate::registry::core::{Core, Fault, Outcome, Principal};
use crate::registry::store::key::random;
use crate::registry::store::{AuditEntry, now};
use crate::{Error, ErrorKind, Result};

const VARIABLE: &str = "TOLLGATE_ADMIN_TOKEN";
const SEALED_AS: &str = "verifier";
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
    /// `None` for one from a store of version 1.
    #[serde(skip)]
    verifier: Option<Verifier>,
}

impl Token {
    fn holder(&self) -> Option<Principal> {
        self.is_valid().then(|| Principal {
            user: self.user.clone(),
            admin: self.role == Role::Admin,
        })
    }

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
    /// Where each id is among those, if it still is.
    digests: RwLock<HashMap<i64, Digest>>,
    changing: tokio::sync::Mutex<()>,
}

impl Tokens {
    pub(super) async fn load(core: Arc<Core>) -> Result<Self> {
        let key = core.store.key.clone();
        let token = move |row: &Row<'_>| {
            let open = |mut sealed: Vec<u8>| key.open(SEALED_AS, &mut sealed)?.try_into().ok();
            let token = Token {
                id: row.get(1)?,
                user: row.get(2)?,
                role: Role::of(row.get(3)?),
                label: row.get(4)?,
                created: row.get(5)?,
                // One that cannot be read has passed.
                expires: (row.get::<_, Option<String>>(6)?)
                    .map(|at| humantime::parse_rfc3339(&at).unwrap_or(SystemTime::UNIX_EPOCH)),
                verifier: row.get::<_, Option<_>>(7)?.and_then(open).map(Verifier),
            };
            Ok((row.get(0)?, token))
        };
        let valid = core.store.read(move |connection| {
            let select =
                "select digest, id, user, admin, label, created, expires, verifier from token where revoked is null";
            Ok(connection
                .prepare(select)?
                .query_map([], token)?
                .collect::<Result<_, _>>()?)
        });
        let valid: HashMap<Digest, Token> = valid.await?;
        Ok(Self {
            core,
            digests: RwLock::new(
                valid
                    .iter()
                    .map(|(digest, token)| (token.id, *digest))
                    .collect(),
            ),
            valid: RwLock::new(valid),
            changing: Default::default(),
        })
    }

    pub(super) fn holder(&self, token: &str) -> Option<Principal> {
        let digest = self.core.store.key.digest(token);
        self.valid.read().get(&digest)?.holder()
    }

    /// The same by the token's id.
    pub(super) fn holder_of(&self, id: i64) -> Option<Principal> {
        let digest = *self.digests.read().get(&id)?;
        self.valid.read().get(&digest)?.holder()
    }

    /// One for all of a user's tokens, since a client hashes its password before it shows which that is.
    pub(super) fn salt(&self, user: &str) -> Salt {
        let digest = self.core.store.key.digest(&format!("salt {user}"));
        std::array::from_fn(|nth| digest[nth])
    }

    /// With the ids of their tokens.
    pub(super) fn verifiers(&self, user: &str) -> Vec<(i64, Verifier)> {
        let valid = self.valid.read();
        let own = valid
            .values()
            .filter(|token| *token.user == *user && token.is_valid());
        own.filter_map(|token| Some((token.id, token.verifier?)))
            .collect()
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
                self.add(&who, given, Grant::for_admin(VARIABLE)).await?;
                for token in earlier {
                    self.revoke(&who, token.id).await?;
                }
            } else if let Some(token) = self.valid.write().get_mut(&digest) {
                token.verifier = Some(Verifier::new(given.as_bytes(), &self.salt(&token.user)));
            } else {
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
        let token = self.add(who, &secret, grant).await?;
        Ok((token, secret.into()))
    }

    async fn add(&self, who: &Principal, secret: &str, grant: Grant<'_>) -> Outcome<Token> {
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
        let (key, verifier) = (
            &self.core.store.key,
            Verifier::new(secret.as_bytes(), &self.salt(user)),
        );
        let (digest, sealed) = (key.digest(secret), key.seal(SEALED_AS, verifier.0.into()));
        let sealed = sealed.map_err(|error| Error::from_source(ErrorKind::Internal, error))?;
        let (user, label) = (Arc::<str>::from(user), label.to_owned());
        let token = self.core.store.write(note, move |connection| {
            let (created, expires) = (now(), lasts.map(|time| SystemTime::now() + time));
            connection.execute(
                "insert into token (digest, user, admin, label, created, expires, verifier) values (?, ?, ?, ?, ?, ?, ?)",
                (digest, &*user, role == Role::Admin, &label, &created, expires.map(written), &sealed),
            )?;
            let id = connection.last_insert_rowid();
            Ok(Token {
                id,
                user,
                role,
                label,
                created,
                expires,
                verifier: Some(verifier),
            })
        });
        let token = token.await?;
        self.valid.write().insert(digest, token.clone());
        let ids = self
            .valid
            .read()
            .iter()
            .map(|(digest, token)| (token.id, *digest))
            .collect();
        *self.digests.write() = ids;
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
