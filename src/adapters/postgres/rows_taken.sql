-- The rows that this session has deleted or updated in the tables that its transaction writes to.
SELECT coalesce(pg_catalog.sum(pg_catalog.pg_stat_get_xact_tuples_deleted(relation)
                               + pg_catalog.pg_stat_get_xact_tuples_updated(relation)), 0)
FROM pg_catalog.pg_locks
WHERE pid = pg_catalog.pg_backend_pid() AND mode = 'RowExclusiveLock'
