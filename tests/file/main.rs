//! The `file` adapter, on temporary folders.

mod conformance;
#[path = "../files/mod.rs"]
mod files;
#[path = "../files/kit.rs"]
mod kit;
#[path = "../files/links.rs"]
mod links;
mod roots;

use std::path::Path;

use tempfile::TempDir;
use tollgate::Resource;
use tollgate::file::File as Type;

/// A temporary folder.
pub struct Site(TempDir);

impl Site {
    const LINE_BREAKS: bool = true;

    async fn start() -> Self {
        Self(TempDir::with_prefix("tollgate-").unwrap())
    }

    fn root(&self) -> &Path {
        self.0.path()
    }

    fn resource(&self) -> Resource {
        Resource::new(format!("file://{}", self.root().display()))
    }
}
