//! What SQL is kept from once `on_connect` has run, always or by the setting `confined`. Extensions
//! can never be loaded.

use rusqlite::ffi;
use rusqlite::hooks::AuthAction;

use crate::adapters::sql::is_among;

/// These are set for the whole process, so no reset would undo them.
const OF_THE_PROCESS: &[&str] = &[
    "data_store_directory",
    "hard_heap_limit",
    "soft_heap_limit",
    "temp_store_directory",
];

/// It takes a pointer as a blob, and keeps it for the connection.
pub(super) const SET_TOKENIZER: &str = "fts3_tokenizer";

/// These name a file.
const OF_FILES: &[&str] = &["database_list", "lock_proxy_file"];

pub(super) const REFUSAL: &str = "; only `on_connect` may set a pragma for the whole process or, if \
    the resource is `confined`, reach other files";

pub(super) fn forbids(action: &AuthAction<'_>, confined: bool) -> bool {
    match *action {
        AuthAction::Pragma {
            pragma_name,
            pragma_value,
        } if is_among(pragma_name, OF_THE_PROCESS) => confined || pragma_value.is_some(),
        _ if !confined => false,
        // `VACUUM INTO` attaches its file, and a plain `VACUUM` one without a name.
        AuthAction::Attach { filename } => !filename.is_empty(),
        AuthAction::Unknown { code, .. } => code == ffi::SQLITE_ATTACH,
        AuthAction::Pragma { pragma_name, .. } => is_among(pragma_name, OF_FILES),
        AuthAction::Function { function_name } => is_among(function_name, &[SET_TOKENIZER]),
        _ => false,
    }
}
