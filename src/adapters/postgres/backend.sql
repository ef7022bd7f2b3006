-- The session's process; its start, which tells it from any other with that number; and whether a
-- function claims to be immutable and reads the session, so that a plan would keep its value. The role
-- that has logged in may see the start, whatever role its settings give it.
SET LOCAL ROLE NONE;
SELECT pg_catalog.pg_backend_pid(), (
    SELECT pg_catalog.encode(pg_catalog.timestamptz_send(backend_start), 'hex')
    FROM pg_catalog.pg_stat_get_activity(pg_catalog.pg_backend_pid())
), EXISTS (
    SELECT FROM pg_catalog.pg_proc
    WHERE oid >= 16384 AND provolatile = 'i' AND CASE
        WHEN prosrc = '' THEN pg_catalog.pg_get_functiondef(oid) ELSE prosrc
    END ~* 'current_(setting|user|role|schema)|session_user'
)
