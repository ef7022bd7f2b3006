//! The server's side of SCRAM-SHA-256. The libraries check a proof against one password, and a user may
//! have several tokens.

use std::num::NonZeroU32;

use base64::prelude::{BASE64_STANDARD, Engine};
use ring::digest::{SHA256, digest};
use ring::{hmac, pbkdf2};

use super::message::Refusal;

/// PostgreSQL's default, and the fewest that some drivers accept.
const ITERATIONS: NonZeroU32 = NonZeroU32::new(4096).expect("it is not 0");

const PLAIN: &str = "SCRAM-SHA-256";
const BOUND: &str = "SCRAM-SHA-256-PLUS";

pub(crate) type Salt = [u8; 16];

/// The stored key and the server's key. They check a password, and do not give it away.
#[derive(Clone, Copy)]
pub(crate) struct Verifier(pub(crate) [u8; 64]);

fn sign(key: &[u8], text: &[u8]) -> hmac::Tag {
    hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), text)
}

impl Verifier {
    pub(crate) fn new(password: &[u8], salt: &Salt) -> Self {
        // As clients do: a password that cannot be prepared stays as it is.
        let prepared =
            (str::from_utf8(password).ok()).and_then(|one| stringprep::saslprep(one).ok());
        let (password, mut salted) = (prepared.as_deref().map_or(password, str::as_bytes), [0; 32]);
        pbkdf2::derive(
            pbkdf2::PBKDF2_HMAC_SHA256,
            ITERATIONS,
            salt,
            password,
            &mut salted,
        );
        let mut keys = [0; 64];
        keys[..32].copy_from_slice(digest(&SHA256, sign(&salted, b"Client Key").as_ref()).as_ref());
        keys[32..].copy_from_slice(sign(&salted, b"Server Key").as_ref());
        Self(keys)
    }
}

/// The list in an AuthenticationSASL.
pub(super) fn mechanisms(can_bind: bool) -> String {
    match can_bind {
        true => format!("{BOUND}\0{PLAIN}\0\0"),
        false => format!("{PLAIN}\0\0"),
    }
}

fn malformed() -> Refusal {
    Refusal::violation("malformed SCRAM message")
}

/// An exchange that awaits the client's proof.
pub(super) struct Challenge {
    /// The server's first message.
    pub(super) text: String,
    client_first: String,
    /// What the client's last message must begin with: its channel binding and the nonce.
    expected: String,
}

impl Challenge {
    /// `response` is the body of a SASLInitialResponse, and `binding` that of the connection's certificate.
    pub(super) fn new(
        response: &[u8],
        binding: Option<&[u8]>,
        salt: &Salt,
        nonce: &[u8],
    ) -> Result<Self, Refusal> {
        let (mechanism, rest) = crate::postgres::relay::split_name(response);
        let first = rest
            .get(4..)
            .and_then(|text| str::from_utf8(text).ok())
            .ok_or_else(malformed)?;
        let (flag, bare) = first.split_once(",,").ok_or_else(malformed)?;
        let bound = match (str::from_utf8(mechanism), flag, binding) {
            (Ok(BOUND), "p=tls-server-end-point", Some(binding)) => binding,
            // With `y`, the client says that it saw no offer to bind.
            (Ok(PLAIN), "n", _) | (Ok(PLAIN), "y", None) => &[],
            _ => {
                return Err(Refusal::violation(
                    "the SASL mechanism or its channel binding is not one that was offered",
                ));
            }
        };
        let theirs = match Vec::from_iter(bare.splitn(3, ','))[..] {
            [user, nonce, ..] if user.starts_with("n=") => nonce.strip_prefix("r="),
            _ => None,
        };
        let nonce = format!(
            "r={}{}",
            theirs.ok_or_else(malformed)?,
            BASE64_STANDARD.encode(nonce)
        );
        let channel = BASE64_STANDARD.encode([flag.as_bytes(), b",,", bound].concat());
        Ok(Self {
            text: format!("{nonce},s={},i={ITERATIONS}", BASE64_STANDARD.encode(salt)),
            client_first: bare.to_owned(),
            expected: format!("c={channel},{nonce}"),
        })
    }

    /// The number of the verifier that the proof in `response` fits, and the server's last message.
    pub(super) fn judge(
        &self,
        response: &[u8],
        verifiers: &[(i64, Verifier)],
    ) -> Result<Option<(i64, String)>, Refusal> {
        let parts = str::from_utf8(response)
            .ok()
            .and_then(|text| text.rsplit_once(",p="));
        let (signed, proof) = parts.ok_or_else(malformed)?;
        let proof = BASE64_STANDARD
            .decode(proof)
            .ok()
            .and_then(|bytes| <[u8; 32]>::try_from(bytes).ok());
        let proof = proof.ok_or_else(malformed)?;
        if !signed
            .strip_prefix(&self.expected)
            .is_some_and(|rest| rest.is_empty() || rest.starts_with(','))
        {
            return Err(Refusal::violation(
                "the SCRAM nonce or channel binding does not match",
            ));
        }
        let all = format!("{},{},{signed}", self.client_first, self.text);
        let fits = |(_, Verifier(keys)): &&(i64, Verifier)| {
            let signature = sign(&keys[..32], all.as_bytes());
            let key: [u8; 32] = std::array::from_fn(|nth| proof[nth] ^ signature.as_ref()[nth]);
            // Both sides are hashes, so the time of this tells nothing that could be used.
            digest(&SHA256, &key).as_ref() == &keys[..32]
        };
        Ok(verifiers.iter().find(fits).map(|(number, Verifier(keys))| {
            (
                *number,
                format!(
                    "v={}",
                    BASE64_STANDARD.encode(sign(&keys[32..], all.as_bytes()))
                ),
            )
        }))
    }
}
