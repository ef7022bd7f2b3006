//! A lock on a file, which keeps other processes out of what lies beside it.

use std::fs::{File, TryLockError};
use std::io;
use std::path::Path;

/// Held until it is dropped, or the process dies.
pub(crate) struct FileLock(File);

impl FileLock {
    /// Fails with the words `if_taken` if somebody holds it.
    pub(crate) fn take(path: &Path, if_taken: &str) -> io::Result<Self> {
        let file = File::create(path)?;
        match file.try_lock() {
            Ok(()) => Ok(Self(file)),
            Err(TryLockError::WouldBlock) => {
                Err(io::Error::new(io::ErrorKind::WouldBlock, if_taken))
            }
            Err(TryLockError::Error(error)) => Err(error),
        }
    }
}

impl Drop for FileLock {
    /// Closing is not enough: a child that another thread is starting has a copy of the descriptor.
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dropped_lock_is_free_even_while_a_copy_of_its_descriptor_is_open() {
        let folder = tempfile::tempdir().unwrap();
        let take = || FileLock::take(&folder.path().join("lock"), "taken");
        let lock = take().unwrap();
        let _inherited = lock.0.try_clone().unwrap();
        assert_eq!(take().err().unwrap().to_string(), "taken");
        drop(lock);
        take().unwrap();
    }
}
