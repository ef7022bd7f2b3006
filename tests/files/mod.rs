//! What `file`, `ftp` and `sftp` all do. Each of their suites includes this module, and supplies
//! its adapter as `crate::Type`, and `crate::Site`: a new, empty folder that its type can reach.
//!
//! | item | what |
//! | --- | --- |
//! | `async fn start() -> Site` | |
//! | `fn root(&self) -> &Path` | the folder, as this process sees it |
//! | `fn resource(&self) -> Resource` | a resource with that folder as its root |
//! | `const LINE_BREAKS: bool` | whether the protocol can carry a name with one |
//!
//! `kit.rs` is included apart, and so is `links.rs`, by the types that can see symbolic links.

mod reading;
mod scopes;
mod writers;
mod writing;

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::path::{Path, PathBuf};

use futures_util::stream;
use tokio::sync::mpsc;
use tollgate::{Body, Broker, Error, ErrorKind, Record, Request, Resource, Result};
use tollgate_test_support::eventually;

use crate::Site;

/// A broker whose resource `files` has one connection to a site.
pub struct Rig {
    pub broker: Broker,
    pub site: Site,
}

impl Rig {
    pub async fn start() -> Self {
        Self::with(&[]).await
    }

    pub async fn with(settings: &[(&str, &str)]) -> Self {
        let site = Site::start().await;
        let broker = broker(configured(&site, settings)).await.unwrap();
        Self { broker, site }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.site.root().join(name)
    }

    /// Makes a file, and its folders, behind the broker's back. They belong to the root's owner,
    /// which is the server's user.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), contents).unwrap();
        let root = self.site.root().metadata().unwrap();
        for path in Path::new(name).ancestors() {
            let path = self.site.root().join(path);
            chown(path, Some(root.uid()), Some(root.gid())).unwrap();
        }
    }

    pub fn mode(&self, name: &str) -> u32 {
        self.path(name).metadata().unwrap().mode() & 0o777
    }

    pub fn set_mode(&self, name: &str, mode: u32) {
        fs::set_permissions(self.path(name), fs::Permissions::from_mode(mode)).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// The path of every file on the disk, temporary ones included but not consumed ones, in order.
    pub fn files(&self) -> Vec<String> {
        let mut found = Vec::new();
        walk(self.site.root(), "", &mut found);
        found.sort();
        found
    }

    pub async fn get(&self, request: impl Into<Request>) -> Result<Vec<u8>> {
        self.broker.get("files", request).await?.bytes().await
    }

    pub async fn list(&self, folder: &str) -> Vec<Record> {
        let reply = self.broker.get("files", folder).await.unwrap();
        reply.records().await.unwrap()
    }

    pub async fn put(&self, name: &str, body: impl Into<Body>) -> Result<()> {
        self.broker.put("files", put(name, body)).await.map(drop)
    }

    pub async fn until_a_temporary_file_has_bytes(&self) {
        let has_bytes = |name: &String| {
            name.contains(".tollgate-") && self.path(name).metadata().is_ok_and(|m| m.len() > 0)
        };
        eventually("a put is under way", async || {
            self.files().iter().any(has_bytes)
        })
        .await;
    }
}

pub fn configured(site: &Site, settings: &[(&str, &str)]) -> Resource {
    let set = |resource: Resource, (name, value): &(&str, &str)| resource.option(*name, *value);
    settings.iter().fold(site.resource().max(1), set)
}

/// A broker with this one resource, named `files`.
pub async fn broker(resource: Resource) -> Result<Broker> {
    let builder = Broker::builder().adapter(crate::Type::default());
    builder.resource("files", resource).start().await
}

fn walk(folder: &Path, prefix: &str, found: &mut Vec<String>) {
    for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
        let name = format!("{prefix}{}", entry.file_name().to_string_lossy());
        match entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            true if entry.file_name() == ".tollgate-aside" => {}
            true => walk(&entry.path(), &format!("{name}/"), found),
            false => found.push(name),
        }
    }
}

pub fn put(name: &str, body: impl Into<Body>) -> Request {
    Request::new(name.to_owned()).body(body)
}

/// A body that gives what is sent to it, and ends when the sender is dropped.
pub fn piped() -> (mpsc::UnboundedSender<std::io::Result<Vec<u8>>>, Body) {
    let (sender, mut receiver) = mpsc::unbounded_channel();
    let items = stream::poll_fn(move |cx| receiver.poll_recv(cx));
    (sender, Body::from_stream(items))
}

/// Bytes in which a piece that is lost, doubled or out of place shows.
pub fn noise(size: usize) -> Vec<u8> {
    let mut bytes = vec![0; size];
    fastrand::Rng::with_seed(size as u64).fill(&mut bytes);
    bytes
}

pub fn column<'a>(records: &'a [Record], name: &str) -> Vec<&'a str> {
    let text = |record: &'a Record| record.get(name).unwrap().as_str().unwrap();
    records.iter().map(text).collect()
}

/// Asserts that this failed as `kind`, with `words` in its text.
#[track_caller]
pub fn fails<T>(outcome: Result<T>, kind: ErrorKind, words: &str) -> Error {
    let error = outcome.err().expect("a failure");
    assert_eq!(error.kind(), kind, "{error}");
    assert!(error.to_string().contains(words), "{error}");
    error
}

#[track_caller]
pub fn refused<T>(outcome: Result<T>, words: &str) -> Error {
    fails(outcome, ErrorKind::Request, words)
}
