-- A statement for each setting that a proxy or a login trigger has made in the new session, and that
-- a reset would undo. $1 is the process that was announced.
SELECT pg_catalog.format(
    'SELECT FROM pg_catalog.set_config(%L, %L, false)', name, pg_catalog.current_setting(name))
FROM (
    SELECT name FROM pg_catalog.pg_settings WHERE source = 'session'
    UNION ALL SELECT 'role' WHERE pg_catalog.current_setting('role') <> 'none'
) given
WHERE pg_catalog.pg_backend_pid() <> $1
    OR EXISTS (SELECT FROM pg_catalog.pg_event_trigger WHERE evtevent = 'login');
