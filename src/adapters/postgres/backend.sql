-- The session's process, and with it its start, which tells it from any other with that number. The
-- role that has logged in may see that, whatever role its settings give it.
SET LOCAL ROLE NONE;
SELECT pg_catalog.pg_backend_pid(), (
    SELECT pg_catalog.encode(pg_catalog.timestamptz_send(backend_start), 'hex')
    FROM pg_catalog.pg_stat_get_activity(pg_catalog.pg_backend_pid())
)
