//! Tells a shortage of open files, which passes, from a wrong setting, which does not.

use std::error::Error as StdError;
use std::io;

use crate::ErrorKind;

/// The kind of a failure to open a file or a socket that a setting names.
pub(crate) fn kind_of(error: &(dyn StdError + 'static)) -> ErrorKind {
    const ENFILE: i32 = 23;
    const EMFILE: i32 = 24;
    let mut codes = std::iter::successors(Some(error), |&error| error.source())
        .filter_map(|error| error.downcast_ref::<io::Error>()?.raw_os_error());
    match cfg!(unix) && codes.any(|code| matches!(code, ENFILE | EMFILE)) {
        true => ErrorKind::Overloaded,
        false => ErrorKind::Settings,
    }
}
