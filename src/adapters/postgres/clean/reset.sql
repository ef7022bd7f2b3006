-- DISCARD ALL, except that it keeps what the driver has prepared. The last query gives the name of
-- each statement that SQL has prepared, for the caller to close, and the number of the others.
RESET ALL;
SET SESSION AUTHORIZATION DEFAULT;
RESET ROLE;
CLOSE ALL;
UNLISTEN *;
DISCARD TEMP;
DISCARD SEQUENCES;
SELECT FROM pg_catalog.pg_advisory_unlock_all();
SELECT CASE WHEN from_sql THEN name END, pg_catalog.count(*)
FROM pg_catalog.pg_prepared_statement()
GROUP BY 1;
