//! The key that a store is encrypted with.

use std::io::{self, Write};
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use ring::hmac;
use ring::rand::{SecureRandom, SystemRandom};

use super::{private_folder, sync_folder};
use crate::secret::read_text;

/// Begins the file, and gives its version.
const PREFIX: &str = "tollgate-key-1:";

pub(crate) struct Key {
    sealing: LessSafeKey,
    digesting: hmac::Key,
}

pub(crate) fn random<const N: usize>() -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    let filled = SystemRandom::new().fill(&mut bytes);
    filled.map_err(|_| io::Error::other("the system gives no random numbers"))?;
    Ok(bytes)
}

impl Key {
    pub(super) fn read(path: &Path) -> io::Result<Self> {
        let text = read_text(path, 1)?;
        let bytes = text
            .trim()
            .strip_prefix(PREFIX)
            .and_then(|key| BASE64_STANDARD.decode(key).ok());
        let unfit = || {
            io::Error::other(format!(
                "it is no key: one is `{PREFIX}` and 32 bytes in base64"
            ))
        };
        let master = hmac::Key::new(
            hmac::HMAC_SHA256,
            &bytes.filter(|key| key.len() == 32).ok_or_else(unfit)?,
        );
        let derive = |purpose: &str| hmac::sign(&master, purpose.as_bytes());
        let sealing = UnboundKey::new(&CHACHA20_POLY1305, derive("seal").as_ref());
        Ok(Self {
            sealing: LessSafeKey::new(sealing.map_err(|_| unfit())?),
            digesting: hmac::Key::new(hmac::HMAC_SHA256, derive("digest").as_ref()),
        })
    }

    /// Writes a new key that only its owner can read, unless the file exists.
    pub(super) fn create(path: &Path) -> io::Result<()> {
        let path = std::path::absolute(path)?;
        let folder = path.parent().unwrap_or(&path);
        private_folder(folder)?;
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        writeln!(file, "{PREFIX}{}", BASE64_STANDARD.encode(random::<32>()?))?;
        file.as_file().sync_all()?;
        match file.persist_noclobber(&path) {
            Err(failed) if failed.error.kind() != io::ErrorKind::AlreadyExists => Err(failed.error),
            _ => sync_folder(folder),
        }
    }

    /// Without the key, not even a weak token can be guessed from its digest.
    pub(crate) fn digest(&self, text: &str) -> [u8; 32] {
        let mut digest = [0; 32];
        digest.copy_from_slice(hmac::sign(&self.digesting, text.as_bytes()).as_ref());
        digest
    }

    pub(crate) fn seal(&self, name: &str, plain: Vec<u8>) -> io::Result<Vec<u8>> {
        self.seal_with(random()?, name, plain)
    }

    /// As [`seal`](Self::seal), but the same input gives the same output, and only it does.
    pub(crate) fn seal_repeatably(&self, name: &str, plain: &str) -> io::Result<Vec<u8>> {
        let digest = self.digest(&format!("nonce {} {name}{plain}", name.len()));
        self.seal_with(std::array::from_fn(|nth| digest[nth]), name, plain.into())
    }

    fn seal_with(
        &self,
        nonce: [u8; NONCE_LEN],
        name: &str,
        mut plain: Vec<u8>,
    ) -> io::Result<Vec<u8>> {
        (self.sealing)
            .seal_in_place_append_tag(
                Nonce::assume_unique_for_key(nonce),
                Aad::from(name),
                &mut plain,
            )
            .map_err(|_| io::Error::other("too long to encrypt"))?;
        Ok([&nonce[..], &plain].concat())
    }

    pub(crate) fn open<'a>(&self, name: &str, sealed: &'a mut [u8]) -> Option<&'a [u8]> {
        let (nonce, rest) = sealed.split_first_chunk_mut::<NONCE_LEN>()?;
        let nonce = Nonce::assume_unique_for_key(*nonce);
        Some(
            self.sealing
                .open_in_place(nonce, Aad::from(name), rest)
                .ok()?,
        )
    }
}
