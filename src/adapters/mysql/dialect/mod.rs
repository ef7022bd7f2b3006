//! What flows need to know of MySQL's and MariaDB's SQL.

use crate::Request;
use crate::adapter::Dialect;

/// A list of transactions needs the right `PROCESS`, and this needs none.
const DIRTY_READ: &str = "read_uncommitted";

pub(super) const DIALECT: Dialect = Dialect::STANDARD
    .quotes('`', '`')
    .long_text("longtext")
    .row_locks("for update", "for update skip locked")
    .locks_gaps()
    .backslash_escapes()
    .hash_comments()
    .lock_waits("SHOW GLOBAL STATUS LIKE 'Innodb_row_lock_current_waits'")
    .expands_rows()
    .dirty_reads(DIRTY_READ)
    .origin(&[
        include_str!("server.sql"),
        include_str!("created.sql"),
        include_str!("table_id.sql"),
    ]);

/// Whether it is a statement on its own that asks for uncommitted rows too.
pub(super) fn is_dirty_read(request: &Request) -> bool {
    let is_alone = request.metadata().len() == 1 && !request.has_body() && !request.is_in_scope();
    is_alone
        && request
            .metadata()
            .get(DIRTY_READ)
            .is_some_and(|value| value == "true")
}
