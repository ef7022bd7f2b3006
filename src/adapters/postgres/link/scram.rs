//! The client's side of SCRAM-SHA-256.
//!
//! The driver's own stops at 100,000 iterations, because it hashes on the runtime's thread and at
//! every connect. Here a pool hashes once, on a thread that may block.

use std::num::NonZeroU32;
use std::sync::{Arc, Mutex};

use ring::pbkdf2::{self, PBKDF2_HMAC_SHA256};
use rsasl::callback::{Context, Request, SessionCallback, SessionData};
use rsasl::mechanisms::scram::properties::{Iterations, Salt, SaltedPassword};
use rsasl::mechanisms::scram::{SCRAM_SHA256, SCRAM_SHA256_PLUS};
use rsasl::prelude::{
    ChannelBindingCallback, Mechanism, Mechname, Registry, SASLClient, SASLConfig, Session,
    SessionError,
};
use rsasl::property::{AuthId, OverrideCBType};
use rsasl::validate::NoValidation;

use crate::adapters::lock;
use crate::{BoxError, Error, ErrorKind, Result};

/// The server chooses how long the client hashes. This many take a core a few seconds.
const MOST_ITERATIONS: u32 = 10_000_000;

static MECHANISMS: [Mechanism; 2] = [SCRAM_SHA256_PLUS, SCRAM_SHA256];

/// A pool's factory, which hashes its password.
#[derive(Default)]
pub(crate) struct Hasher {
    /// Held by the thread that hashes, so that connects which are given up leave no queue of work.
    turn: Arc<tokio::sync::Mutex<()>>,
    last: Mutex<Option<(HashInput, [u8; 32])>>,
}

/// The password, the salt and the iterations.
type HashInput = (Vec<u8>, Vec<u8>, NonZeroU32);

impl Hasher {
    fn hash(&self, input: HashInput) -> [u8; 32] {
        let last = &mut *lock(&self.last);
        if let Some((_, hash)) = last.as_ref().filter(|(known, _)| *known == input) {
            return *hash;
        }
        let ((password, salt, iterations), mut hash) = (&input, [0; 32]);
        pbkdf2::derive(PBKDF2_HMAC_SHA256, *iterations, salt, password, &mut hash);
        *last = Some((input, hash));
        hash
    }
}

pub(super) struct Scram {
    session: Session<NoValidation, EndPoint>,
    hasher: Arc<Hasher>,
}

impl Scram {
    /// `offered` has the names of the server's mechanisms, each with a zero byte.
    pub(super) fn new(
        offered: &[u8],
        password: &[u8],
        binding: Option<Vec<u8>>,
        hasher: Arc<Hasher>,
    ) -> Result<Self> {
        // As the server did when it stored the password: one that cannot be prepared stays as it is.
        let prepared =
            (str::from_utf8(password).ok()).and_then(|one| stringprep::saslprep(one).ok());
        let credentials = Credentials {
            password: prepared.map_or_else(|| password.to_vec(), |one| one.as_bytes().to_vec()),
            can_bind: binding.is_some(),
            hasher: hasher.clone(),
        };
        let config = SASLConfig::builder().with_registry(Registry::with_mechanisms(&MECHANISMS));
        let config = config.with_callback(credentials).map_err(failed)?;
        let names = (offered.split(|byte| *byte == 0)).filter_map(|one| Mechname::parse(one).ok());
        let session = SASLClient::with_cb(config, EndPoint(binding)).start_suggested_iter(names);
        let session = session.map_err(failed)?;
        Ok(Self { session, hasher })
    }

    pub(super) fn mechanism(&self) -> &str {
        self.session.get_mechname().as_str()
    }

    pub(super) fn is_bound(&self) -> bool {
        self.session.get_mechname() == SCRAM_SHA256_PLUS.mechanism
    }

    /// The client's next message, after this one of the server.
    pub(super) fn step(&mut self, said: Option<&[u8]>) -> Result<Vec<u8>> {
        let mut message = Vec::new();
        self.session.step(said, &mut message).map_err(failed)?;
        Ok(message)
    }

    /// The step that hashes.
    pub(super) async fn prove(mut self, challenge: Vec<u8>) -> Result<(Self, Vec<u8>)> {
        let turn = self.hasher.turn.clone().lock_owned().await;
        let proving = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            self.step(Some(&challenge)).map(|proof| (self, proof))
        });
        (proving.await).map_err(|error| Error::from_source(ErrorKind::Internal, error))?
    }
}

fn failed(error: impl Into<BoxError>) -> Error {
    Error::from_source(ErrorKind::Authentication, error)
}

struct EndPoint(Option<Vec<u8>>);

impl ChannelBindingCallback for EndPoint {
    fn get_cb_data(&self, _: &str) -> Option<&[u8]> {
        self.0.as_deref()
    }
}

struct Credentials {
    password: Vec<u8>,
    can_bind: bool,
    hasher: Arc<Hasher>,
}

impl SessionCallback for Credentials {
    fn callback(
        &self,
        _: &SessionData,
        context: &Context,
        request: &mut Request,
    ) -> Result<(), SessionError> {
        // The server takes the user from the start-up message.
        request.satisfy::<AuthId>("*")?;
        request.satisfy::<OverrideCBType>("tls-server-end-point")?;
        if request.is::<SaltedPassword>()
            && let Some(salt) = context.get_ref::<Salt>()
            && let Some(&asked) = context.get_ref::<Iterations>()
        {
            let iterations = NonZeroU32::new(asked).filter(|_| asked <= MOST_ITERATIONS);
            let iterations = iterations.ok_or_else(|| {
                BoxError::from(format!(
                    "the server asks for {asked} SCRAM iterations, and the limit is \
                     {MOST_ITERATIONS}; lower `scram_iterations` and set the password again"
                ))
            })?;
            let input = (self.password.clone(), salt.to_vec(), iterations);
            request.satisfy::<SaltedPassword>(&self.hasher.hash(input))?;
        }
        Ok(())
    }

    fn enable_channel_binding(&self) -> bool {
        self.can_bind
    }
}
