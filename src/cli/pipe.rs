//! Tells a `put` that the `get` before it in a pipeline did not finish.
//!
//! Bytes have no room for such news, and a killed process writes none. So it is kept in the pipe's
//! own mode, which both ends see and which outlasts the writer. Only Linux keeps that mode.

pub use self::system::{Unfinished, was_left_unfinished};

#[cfg(target_os = "linux")]
mod system {
    use std::fs::{self, File, Permissions};
    use std::io;
    use std::os::fd::AsFd;
    use std::os::unix::fs::{FileTypeExt, PermissionsExt};
    use std::path::Path;

    /// The sticky bit, which means nothing else on a pipe.
    const MARK: u32 = 0o1000;

    /// Stdout with the mode that it had. Dropping this leaves the mark.
    pub struct Unfinished(Option<(File, Permissions)>);

    impl Unfinished {
        pub fn mark_stdout() -> Self {
            let marked = || {
                // A named pipe would keep the mark for its next writer.
                let name = fs::read_link("/proc/self/fd/1").ok()?;
                name.to_str()?.strip_prefix("pipe:")?;
                let pipe = File::from(io::stdout().as_fd().try_clone_to_owned().ok()?);
                let before = pipe.metadata().ok()?.permissions();
                // The mark of another writer is not this one's to remove.
                if before.mode() & MARK != 0 {
                    return None;
                }
                (pipe.set_permissions(Permissions::from_mode(before.mode() | MARK))).ok()?;
                Some((pipe, before))
            };
            Self(marked())
        }

        pub fn finish(&mut self) {
            if let Some((pipe, before)) = self.0.take() {
                let _ = pipe.set_permissions(before);
            }
        }
    }

    /// Of an input that has ended. `None` is stdin.
    pub fn was_left_unfinished(path: Option<&Path>) -> bool {
        fs::metadata(path.unwrap_or(Path::new("/proc/self/fd/0")))
            .is_ok_and(|it| it.file_type().is_fifo() && it.permissions().mode() & MARK != 0)
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
    pub struct Unfinished;

    impl Unfinished {
        pub fn mark_stdout() -> Self {
            Self
        }

        pub fn finish(&mut self) {}
    }

    pub fn was_left_unfinished(_: Option<&std::path::Path>) -> bool {
        false
    }
}
