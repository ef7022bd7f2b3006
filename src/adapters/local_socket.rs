//! A Unix socket between a driver that takes no stream of ours, and the adapter beside it.

use std::io;
use std::path::PathBuf;

use tokio::net::{UnixListener, UnixStream};

/// It lasts for one connection, which must come from this process.
pub(crate) struct LocalSocket {
    listener: UnixListener,
    pub(crate) path: PathBuf,
}

impl LocalSocket {
    /// A place that nothing else has. On Linux it is in no file system.
    pub(crate) fn new_name() -> PathBuf {
        let name = format!("tollgate-{}-{:016x}", std::process::id(), fastrand::u64(..));
        match cfg!(target_os = "linux") {
            true => format!("\0{name}").into(),
            false => std::env::temp_dir().join(name),
        }
    }

    pub(crate) fn bind(path: PathBuf) -> io::Result<Self> {
        if let Some(folder) = path.parent().filter(|_| !cfg!(target_os = "linux")) {
            std::fs::create_dir_all(folder)?;
        }
        let listener = UnixListener::bind(&path)?;
        Ok(Self { listener, path })
    }

    pub(crate) async fn accept(self) -> io::Result<UnixStream> {
        loop {
            let (stream, _) = self.listener.accept().await?;
            if stream.peer_cred()?.pid() == Some(std::process::id() as i32) {
                return Ok(stream);
            }
        }
    }
}

impl Drop for LocalSocket {
    fn drop(&mut self) {
        if !cfg!(target_os = "linux") {
            let _ = std::fs::remove_file(&self.path);
            let own = |folder: &&std::path::Path| *folder != std::env::temp_dir();
            let _ = self.path.parent().filter(own).map(std::fs::remove_dir);
        }
    }
}
