//! Why a command ended without doing its work.

use std::fmt;
use std::process::ExitCode;

use tollgate::ErrorKind;

/// A message for the user, and the exit status that goes with it.
#[derive(Debug)]
pub struct Failure {
    status: u8,
    message: String,
}

impl Failure {
    /// Bad usage or settings: exit status 2.
    pub fn usage(message: impl fmt::Display) -> Self {
        let message = message.to_string();
        Self { status: 2, message }
    }

    /// The work failed: exit status 1.
    pub fn failed(message: impl fmt::Display) -> Self {
        let message = message.to_string();
        Self { status: 1, message }
    }

    pub(super) fn exit_code(&self) -> ExitCode {
        self.status.into()
    }
}

impl From<tollgate::Error> for Failure {
    fn from(error: tollgate::Error) -> Self {
        match error.kind() {
            ErrorKind::Settings | ErrorKind::UnknownTarget => Self::usage(error),
            _ => Self::failed(error),
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}
