//! A certificate authority that lasts for one test.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};

use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};

use crate::process::Folder;

/// Makes every authority's name and every file's name different.
static SERIAL: AtomicUsize = AtomicUsize::new(0);

/// A certificate authority. Its PEM files are readable by the test and by servers run from a
/// [`Folder`], and are removed on drop.
pub struct Authority {
    issuer: Issuer<'static, KeyPair>,
    certificate: PathBuf,
    folder: Folder,
}

/// The PEM files of an issued certificate.
#[derive(Clone, Debug)]
pub struct Identity {
    /// The certificate.
    pub certificate: PathBuf,
    /// Its private key.
    pub key: PathBuf,
}

impl Authority {
    /// An authority that nobody trusts yet.
    pub fn new() -> Self {
        let name = format!("Test CA {}", SERIAL.fetch_add(1, Ordering::Relaxed));
        let mut params = params(&name, &[]);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let key = KeyPair::generate().expect("a key");
        let certificate = params.self_signed(&key).expect("a root certificate");
        let folder = Folder::new();
        Self {
            certificate: folder.write("ca.pem", certificate.pem()),
            issuer: Issuer::new(params, key),
            folder,
        }
    }

    /// The authority's own certificate, for a client or server to trust.
    pub fn certificate(&self) -> &Path {
        &self.certificate
    }

    /// A server certificate for these host names and IP addresses.
    pub fn server(&self, names: &[&str]) -> Identity {
        let params = params("Test server", names);
        self.issue(params, ExtendedKeyUsagePurpose::ServerAuth)
    }

    /// A client certificate whose common name is `user`.
    pub fn client(&self, user: &str) -> Identity {
        self.issue(params(user, &[]), ExtendedKeyUsagePurpose::ClientAuth)
    }

    fn issue(&self, mut params: CertificateParams, purpose: ExtendedKeyUsagePurpose) -> Identity {
        params.extended_key_usages = vec![purpose];
        let key = KeyPair::generate().expect("a key");
        let certificate = params.signed_by(&key, &self.issuer).expect("a certificate");
        let serial = SERIAL.fetch_add(1, Ordering::Relaxed);
        let write = |extension, pem| self.folder.write(format!("{serial}.{extension}"), pem);
        Identity {
            certificate: write("pem", certificate.pem()),
            key: write("key", key.serialize_pem()),
        }
    }
}

impl Default for Authority {
    fn default() -> Self {
        Self::new()
    }
}

fn params(common_name: &str, names: &[&str]) -> CertificateParams {
    let names: Vec<_> = names.iter().map(|name| name.to_string()).collect();
    let mut params = CertificateParams::new(names).expect("valid host names");
    params
        .distinguished_name
        .push(DnType::CommonName, common_name);
    params
}
