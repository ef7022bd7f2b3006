-- What the session's holder has left, as rows of a kind, a name and a value. $1 has the names of the custom
-- settings to look for, with spaces between them.
WITH pin AS (
    SELECT CASE
        WHEN pg_catalog.pg_my_temp_schema() <> 0 AND EXISTS (
            SELECT FROM pg_catalog.pg_depend
            WHERE refclassid = 'pg_catalog.pg_namespace'::pg_catalog.regclass
                AND refobjid = pg_catalog.pg_my_temp_schema()
        ) THEN 'temporary'
        WHEN EXISTS (SELECT FROM pg_catalog.pg_cursor() WHERE is_holdable) THEN 'cursor'
        WHEN EXISTS (
            SELECT FROM pg_catalog.pg_lock_status()
            WHERE locktype = 'advisory' AND pid = pg_catalog.pg_backend_pid()
        ) THEN 'lock'
    END AS cause
)
SELECT 'pin', cause, NULL::pg_catalog.bytea FROM pin WHERE cause IS NOT NULL
UNION ALL
SELECT 'channel', '', pg_catalog.convert_to(name, 'UTF8') FROM pg_catalog.pg_listening_channels() name
UNION ALL
SELECT 'count', pg_catalog.count(*)::pg_catalog.text, NULL FROM pg_catalog.pg_prepared_statement() WHERE NOT from_sql
UNION ALL
-- The types' numbers, and the text that has prepared it. That is a whole query, however many it has prepared.
SELECT 'statement', name, CASE WHEN pg_catalog.sum(pg_catalog.length(statement)) OVER () < 1000000
    THEN pg_catalog.textsend(
        pg_catalog.concat(pg_catalog.array_to_string(parameter_types::pg_catalog.oid[], ' '), ':', statement))
END
FROM pg_catalog.pg_prepared_statement() WHERE from_sql
UNION ALL
-- The kind of a setting says who may make it. This costs the most, and a pinned client has no need of it.
SELECT context, name, pg_catalog.convert_to(setting, pg_catalog.getdatabaseencoding())
FROM (
    SELECT context, name, setting FROM pg_catalog.pg_show_all_settings()
    WHERE source = 'session'
        AND name NOT IN ('transaction_deferrable', 'transaction_isolation', 'transaction_read_only')
    UNION ALL
    SELECT 'user', name, pg_catalog.current_setting(name, true)
    FROM pg_catalog.unnest(pg_catalog.string_to_array(pg_catalog.rtrim('role session_authorization ' || $1), ' ')) name
) made
WHERE setting IS NOT NULL AND (SELECT cause IS NULL FROM pin)
