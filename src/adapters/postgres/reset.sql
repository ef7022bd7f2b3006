-- DISCARD ALL, except that it keeps what the driver has prepared. The caller deallocates the
-- statements that the last query names.
SET SESSION AUTHORIZATION DEFAULT;
RESET ROLE;
RESET ALL;
CLOSE ALL;
UNLISTEN *;
DISCARD TEMP;
DISCARD SEQUENCES;
SELECT NULL FROM pg_catalog.pg_advisory_unlock_all();
SELECT name FROM pg_catalog.pg_prepared_statements WHERE from_sql;
