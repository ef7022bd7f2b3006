//! Tells a shortage of open files, which passes, from a wrong setting, which does not.

use std::error::Error as StdError;

use crate::{Cause, ErrorKind};

/// The kind of a failure to open a file or a socket that a setting names.
pub(crate) fn kind_of(error: &(dyn StdError + 'static)) -> ErrorKind {
    match Cause::of_shortage(error) == Some(Cause::OutOfFiles) {
        true => ErrorKind::Overloaded,
        false => ErrorKind::Settings,
    }
}
