//! Why a command ended without doing its work.

use std::fmt;

use crate::ErrorKind;

use super::note;

/// What a shell reports for a program that SIGINT ended.
const INTERRUPTED: u8 = 130;

/// The same for SIGTERM.
#[cfg(unix)]
const TERMINATED: u8 = 143;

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

    pub fn interrupted() -> Self {
        Self {
            status: INTERRUPTED,
            message: "interrupted".to_owned(),
        }
    }

    #[cfg(unix)]
    pub fn terminated() -> Self {
        Self {
            status: TERMINATED,
            message: "terminated".to_owned(),
        }
    }

    /// Adds to the message, which stays on one line if it was.
    pub fn and(mut self, remark: &str) -> Self {
        let joint = match self.message.contains('\n') {
            true => "\n  ",
            false => "; ",
        };
        self.message.extend([joint, remark]);
        self
    }

    pub fn report(&self) {
        note(format_args!("error: {self}"));
    }

    pub fn status(&self) -> u8 {
        self.status
    }
}

impl From<crate::Error> for Failure {
    fn from(error: crate::Error) -> Self {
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
