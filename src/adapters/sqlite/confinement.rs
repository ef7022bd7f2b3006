//! What the setting `confined` keeps SQL from. Extensions cannot be loaded with or without it.

use rusqlite::ffi;
use rusqlite::hooks::AuthAction;

/// These name a file or a folder, or set a limit for the whole process.
const PRAGMAS: &[&str] = &[
    "data_store_directory",
    "database_list",
    "hard_heap_limit",
    "lock_proxy_file",
    "soft_heap_limit",
    "temp_store_directory",
];

pub(super) const REFUSAL: &str = "; this resource is `confined`, so SQL cannot reach other files";

pub(super) fn forbids(action: &AuthAction<'_>) -> bool {
    match *action {
        // `VACUUM INTO` attaches its file, and a plain `VACUUM` one without a name.
        AuthAction::Attach { filename } => !filename.is_empty(),
        AuthAction::Unknown { code, .. } => code == ffi::SQLITE_ATTACH,
        AuthAction::Pragma { pragma_name, .. } => {
            (PRAGMAS.iter()).any(|one| one.eq_ignore_ascii_case(pragma_name))
        }
        _ => false,
    }
}
