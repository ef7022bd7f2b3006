//! Proving who we are.

use std::sync::Arc;

use russh::MethodKind;
use russh::client::{AuthResult, Handle, KeyboardInteractiveAuthResponse as Dialogue};
use russh::keys::{self, HashAlg, PrivateKey, PrivateKeyWithHashAlg, decode_secret_key};

use super::Params;
use super::link::{HostKeyCheck, lost};
use crate::adapters::bad_setting;
use crate::{Error, ErrorKind, Result};

pub(super) struct Credentials {
    user: String,
    key: Option<PrivateKey>,
    password: Option<String>,
}

impl Credentials {
    /// It reads and decrypts the key, so it blocks.
    pub(super) fn load(params: &Params, password: Option<String>) -> Result<Self> {
        let (user, password) = params.login.with(password.as_deref());
        let mut password = Some(password.to_owned()).filter(|password| !password.is_empty());
        let key = params.key.as_ref().map(|file| {
            let unusable =
                |cause| bad_setting(format!("cannot use the key {}: {cause}", file.display()));
            let text = std::fs::read_to_string(file).map_err(|error| {
                let kind = crate::open_files::kind_of(&error);
                crate::Error::new(kind, unusable(error.to_string()).to_string()).with_source(error)
            })?;
            let locked = match decode_secret_key(&text, None) {
                Ok(key) => return Ok(key),
                Err(keys::Error::KeyIsEncrypted) => true,
                // Only OpenSSH's own format is told apart.
                Err(_) => text.contains("ENCRYPTED") || text.contains("Encryption: aes"),
            };
            if !locked {
                return Err(unusable("it is no private key of a known type".to_owned()));
            }
            // A password that serves as the passphrase is not for the server to see.
            let Some(phrase) = params.passphrase.clone().or_else(|| password.take()) else {
                return Err(unusable("it needs a `passphrase`".to_owned()));
            };
            decode_secret_key(&text, Some(&phrase)).map_err(|_| {
                let message = format!("the passphrase does not unlock the key {}", file.display());
                Error::new(ErrorKind::Authentication, message)
            })
        });
        let key = key.transpose()?;
        if key.is_none() && password.is_none() {
            return Err(bad_setting("SFTP needs a password, or a `key` in the URL"));
        }
        Ok(Self {
            user: user.to_owned(),
            key,
            password,
        })
    }

    /// Offers the key and then the password. A server may ask for both.
    pub(super) async fn present(self, ssh: &mut Handle<HostKeyCheck>) -> Result<()> {
        let (user, mut tried) = (&self.user, Vec::new());
        let mut outcome = if let Some(key) = self.key {
            tried.push("the key");
            let hash = match key.algorithm().is_rsa() {
                true => ssh.best_supported_rsa_hash().await.map_err(lost)?,
                false => None,
            };
            let hash = hash.unwrap_or(Some(HashAlg::Sha256));
            let key = PrivateKeyWithHashAlg::new(Arc::new(key), hash);
            ssh.authenticate_publickey(user, key).await.map_err(lost)?
        } else {
            // Its refusal says what the server takes.
            ssh.authenticate_none(user).await.map_err(lost)?
        };
        if let Some(password) = self.password
            && let AuthResult::Failure {
                remaining_methods: methods,
                ..
            } = &outcome
        {
            tried.push("the password");
            if methods.contains(&MethodKind::Password) {
                outcome = (ssh.authenticate_password(user, password).await).map_err(lost)?;
            } else if methods.contains(&MethodKind::KeyboardInteractive) {
                outcome = answer_prompt(ssh, user, password).await.map_err(lost)?;
            }
        }
        let (methods, verdict) = match outcome {
            AuthResult::Success => return Ok(()),
            AuthResult::Failure {
                remaining_methods,
                partial_success,
            } => match partial_success {
                true => (remaining_methods, "wants more than"),
                false => (remaining_methods, "refused"),
            },
        };
        // This is how `russh` reports a link that closed.
        if methods.is_empty() && ssh.is_closed() {
            return Err(lost(russh::Error::HUP));
        }
        let methods: Vec<&str> = methods.iter().map(Into::into).collect();
        let (tried, methods) = (tried.join(" and "), methods.join(", "));
        let message = format!("the server {verdict} {tried} of `{user}` (it takes: {methods})");
        Err(Error::new(ErrorKind::Authentication, message))
    }
}

/// Gives the password to the first hidden prompt, as servers with PAM ask for it, and to no other.
async fn answer_prompt(
    ssh: &mut Handle<HostKeyCheck>,
    user: &str,
    password: String,
) -> Result<AuthResult, russh::Error> {
    let mut password = Some(password);
    let mut step = (ssh.authenticate_keyboard_interactive_start(user, None)).await?;
    let (remaining_methods, partial_success) = loop {
        let answers = match step {
            Dialogue::Success => return Ok(AuthResult::Success),
            Dialogue::Failure {
                remaining_methods,
                partial_success,
            } => break (remaining_methods, partial_success),
            Dialogue::InfoRequest { prompts, .. } => match &*prompts {
                [] => Vec::new(),
                [prompt] if !prompt.echo && password.is_some() => Vec::from_iter(password.take()),
                _ => break ([MethodKind::KeyboardInteractive][..].into(), true),
            },
        };
        step = (ssh.authenticate_keyboard_interactive_respond(answers)).await?;
    };
    Ok(AuthResult::Failure {
        remaining_methods,
        partial_success,
    })
}
