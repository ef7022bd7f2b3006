//! Why a command ended without doing its work.

use std::fmt;

use super::note;
use crate::{Error, ErrorKind};

/// What a shell reports for a program that SIGINT ended.
const INTERRUPTED: u8 = 130;

/// The same for SIGTERM.
const TERMINATED: u8 = 143;

/// A message for the user, and the exit status that goes with it.
#[derive(Debug)]
pub struct Failure {
    status: u8,
    message: String,
    /// What the message reports, if that is known by more than its words.
    error: Option<Error>,
}

impl Failure {
    fn new(status: u8, message: impl fmt::Display) -> Self {
        let (message, error) = (message.to_string(), None);
        Self {
            status,
            message,
            error,
        }
    }

    /// Bad usage or settings: exit status 2.
    pub fn usage(message: impl fmt::Display) -> Self {
        Self::new(2, message)
    }

    /// The work failed: exit status 1.
    pub fn failed(message: impl fmt::Display) -> Self {
        Self::new(1, message)
    }

    pub fn interrupted() -> Self {
        Self::new(INTERRUPTED, "interrupted")
    }

    pub fn terminated() -> Self {
        Self::new(TERMINATED, "terminated")
    }

    pub fn caused_by(self, error: impl Into<Option<Error>>) -> Self {
        let error = error.into();
        Self { error, ..self }
    }

    pub fn error(&self) -> Option<&Error> {
        self.error.as_ref()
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
        match self.error().and_then(Error::code) {
            Some(code) => note(format_args!("error: {self}\n  code: {code}")),
            None => note(format_args!("error: {self}")),
        }
    }

    pub fn status(&self) -> u8 {
        self.status
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error.kind() {
            ErrorKind::Settings | ErrorKind::UnknownTarget => Self::usage(&error),
            _ => Self::failed(&error),
        }
        .caused_by(error)
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}
