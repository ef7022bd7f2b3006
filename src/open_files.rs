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

#[cfg(unix)]
#[test]
fn a_shortage_is_found_behind_an_error_and_only_that_of_files_passes() {
    use std::io;

    let system = io::Error::from_raw_os_error;
    for (source, cause, kind) in [
        (system(23), Some(Cause::OutOfFiles), ErrorKind::Overloaded),
        (system(24), Some(Cause::OutOfFiles), ErrorKind::Overloaded),
        (
            io::ErrorKind::AddrNotAvailable.into(),
            Some(Cause::OutOfPorts),
            ErrorKind::Settings,
        ),
        (io::ErrorKind::NotFound.into(), None, ErrorKind::Settings),
    ] {
        let error = crate::Error::from_source(ErrorKind::Connection, source);
        assert_eq!((Cause::of_shortage(&error), kind_of(&error)), (cause, kind));
    }
}
