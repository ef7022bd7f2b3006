-- Each table and view outside the system's schemas: its name, its kind, why this role may not
-- read it, and why nobody can. Nothing is opened, so no lock is waited for.
SELECT
    pg_catalog.format('%I.%I', n.nspname, c.relname) COLLATE "C" AS name,
    CASE
        WHEN c.relispartition THEN 'partition'
        WHEN c.relkind = 'v' THEN 'view'
        WHEN c.relkind = 'm' THEN 'materialized view'
        WHEN c.relkind = 'f' THEN 'foreign table'
        ELSE 'table'
    END,
    CASE
        WHEN NOT pg_catalog.has_schema_privilege(n.oid, 'USAGE')
            THEN 'this role lacks USAGE on its schema'
        WHEN NOT pg_catalog.has_any_column_privilege(c.oid, 'SELECT')
            THEN 'this role lacks SELECT on it'
        WHEN NOT pg_catalog.has_table_privilege(c.oid, 'SELECT') AND EXISTS (
            SELECT FROM pg_catalog.pg_attribute a
            WHERE a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped
                AND NOT pg_catalog.has_column_privilege(c.oid, a.attnum, 'SELECT')
        ) THEN 'this role has SELECT on only some of its columns'
        WHEN invoker.is_checked THEN 'this role lacks SELECT on ' || unreadable.name
    END,
    CASE
        WHEN NOT c.relispopulated THEN 'it has not been filled; run REFRESH MATERIALIZED VIEW'
        WHEN wrapper.fdwhandler = 0 THEN 'its foreign-data wrapper has no handler'
        WHEN NOT invoker.is_checked THEN 'its owner lacks SELECT on ' || unreadable.name
    END
FROM pg_catalog.pg_class c
JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
LEFT JOIN pg_catalog.pg_foreign_table f ON f.ftrelid = c.oid
LEFT JOIN pg_catalog.pg_foreign_server s ON s.oid = f.ftserver
LEFT JOIN pg_catalog.pg_foreign_data_wrapper wrapper ON wrapper.oid = s.srvfdw
-- A view reads its tables with its owner's rights, unless it is a `security_invoker`.
CROSS JOIN LATERAL (
    SELECT EXISTS (
        SELECT FROM pg_catalog.pg_options_to_table(c.reloptions)
        WHERE CASE WHEN option_name = 'security_invoker' THEN option_value::boolean END
    ) AS is_checked
) invoker
LEFT JOIN LATERAL (
    SELECT t.oid::pg_catalog.regclass::text AS name
    FROM pg_catalog.pg_rewrite r
    JOIN pg_catalog.pg_depend d ON d.objid = r.oid
        AND d.classid = 'pg_catalog.pg_rewrite'::pg_catalog.regclass
        AND d.refclassid = 'pg_catalog.pg_class'::pg_catalog.regclass
    JOIN pg_catalog.pg_class t ON t.oid = d.refobjid
    WHERE c.relkind = 'v' AND r.ev_class = c.oid AND r.ev_type = '1'
        AND t.oid <> c.oid AND t.relkind IN ('r', 'p', 'v', 'm', 'f')
        AND NOT CASE
            WHEN invoker.is_checked THEN pg_catalog.has_any_column_privilege(t.oid, 'SELECT')
            ELSE pg_catalog.has_any_column_privilege(c.relowner, t.oid, 'SELECT')
        END
    LIMIT 1
) unreadable ON true
WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f')
    AND n.nspname !~ '^pg_' AND n.nspname <> 'information_schema'
ORDER BY 1
