-- Of the names in $1, those that a query could use to reach anything but plain tables and listed
-- built-in functions, in whatever schema; each after a `w`. Then the operators that could, each after
-- an `o`. A lone `o` stands for what any query could reach. Objects below OID 16384 are built in.
-- Last come the names in $2 through which only a write could, each after an `x`.
WITH word AS (
    SELECT unnest(string_to_array($1, '"'))::name AS name
),
-- Extensions' types of which no query can have a value without naming one, or a table that has one.
apart AS (
    SELECT t.oid
    FROM pg_type t
    WHERE t.oid >= 16384 AND t.typtype IN ('b', 'r', 'm') AND t.typcategory <> 'A'
)
SELECT 'w' || name
FROM word
WHERE EXISTS (
    SELECT FROM pg_proc p
    WHERE p.proname = word.name AND (p.oid >= 16384 OR p.provolatile <> 'i' AND p.proname <> ALL ('{
        age, array_to_json, array_to_string, clock_timestamp, concat, concat_ws, current_database,
        current_schema, current_setting, current_user, date, date_add, date_part, date_subtract,
        date_trunc, extract, format, gen_random_uuid, generate_series, json_agg, json_build_array,
        json_build_object, json_object_agg, jsonb_agg, jsonb_build_array, jsonb_build_object,
        jsonb_object_agg, length, make_timestamptz, money, now, numeric, overlaps, pg_backend_pid,
        pg_is_in_recovery, phraseto_tsquery, plainto_tsquery, row_to_json, session_user,
        statement_timestamp, text, time, timestamp, timestamptz, timetz, timezone, to_char, to_date,
        to_json, to_jsonb, to_number, to_timestamp, to_tsquery, to_tsvector, transaction_timestamp,
        ts_headline, version, websearch_to_tsquery}'::name[]))
    OFFSET 0
) OR EXISTS (
    -- A cast to a domain runs its checks. A table's row type is judged with the table.
    SELECT FROM pg_type t
    WHERE t.typname = word.name AND t.oid >= 16384 AND t.typtype NOT IN ('e', 'c')
    OFFSET 0
) OR EXISTS (
    SELECT FROM pg_class c
    WHERE c.relname = word.name AND c.relkind NOT IN ('i', 'I') AND (
        c.relkind NOT IN ('r', 'm') OR c.relpersistence = 't' OR c.relrowsecurity OR c.relhassubclass
        OR EXISTS (SELECT FROM pg_attribute a WHERE a.attrelid = c.oid AND a.attgenerated = 'v')
        -- The planner reads a table's indexes, checks and statistics, and may run what they call.
        -- Dependencies on built-in objects are not recorded.
        OR EXISTS (
            SELECT
            FROM (
                SELECT c.tableoid AS class, c.oid
                UNION ALL SELECT c.tableoid, indexrelid FROM pg_index WHERE indrelid = c.oid
                UNION ALL SELECT tableoid, oid FROM pg_constraint WHERE conrelid = c.oid
                UNION ALL SELECT tableoid, oid FROM pg_statistic_ext WHERE stxrelid = c.oid
            ) part,
            LATERAL (
                SELECT FROM pg_depend d
                WHERE d.classid = part.class AND d.objid = part.oid AND CASE
                    WHEN d.refclassid = 'pg_type'::regclass THEN 'e' <> (
                        SELECT coalesce((SELECT typtype FROM pg_type WHERE oid = t.typelem), t.typtype)
                        FROM pg_type t WHERE t.oid = d.refobjid)
                    ELSE d.refclassid = ANY ('{pg_proc, pg_operator, pg_opclass, pg_am}'::regclass[])
                END
                OFFSET 0
            ) foreign_part
        )
    )
    OFFSET 0
)
UNION ALL
-- These need not be written: IN, BETWEEN, LIKE, SIMILAR and USING stand for them.
SELECT DISTINCT 'o' || CASE WHEN o.oprname = ANY ('{=, <>, <, >, <=, >=, ~~, !~~, ~~*, !~~*, ~, !~}') THEN '' ELSE o.oprname END
FROM pg_operator o
WHERE o.oid >= 16384 AND NOT (
    -- Only a literal could take such a type, and for a literal the operator on text is preferred.
    o.oprleft IN (TABLE apart) AND o.oprright IN (o.oprleft, 'text'::regtype)
    AND NOT EXISTS (
        SELECT FROM pg_cast k
        WHERE k.oid >= 16384 AND k.casttarget = o.oprleft AND k.castcontext = 'i'
            AND k.castsource NOT IN (TABLE apart))
    AND EXISTS (
        SELECT FROM pg_operator b
        WHERE b.oprname = o.oprname AND b.oprleft = 'text'::regtype AND b.oprright = b.oprleft)
)
UNION ALL
SELECT 'o'
WHERE EXISTS (
    SELECT FROM pg_cast k
    WHERE k.oid >= 16384 AND k.castfunc <> 0
        AND k.castsource NOT IN (TABLE apart) AND k.casttarget NOT IN (TABLE apart)
) OR EXISTS (
    -- What sorts and groups. 403 and 405 are btree and hash.
    SELECT FROM pg_amproc p
    WHERE p.oid >= 16384 AND p.amproc::oid >= 16384 AND p.amproclefttype NOT IN (TABLE apart)
        AND (SELECT opfmethod FROM pg_opfamily WHERE oid = p.amprocfamily) IN (403, 405)
)
UNION ALL
SELECT 'x' || c.relname
FROM unnest(string_to_array($2, '"')::name[]) AS written (name)
JOIN pg_class c ON c.relname = written.name AND c.relkind = 'r'
WHERE c.relhasrules OR c.relispartition OR EXISTS (
    -- Only the triggers of keys that look, and change no other row, in plain tables.
    SELECT FROM pg_trigger g
    WHERE g.tgrelid = c.oid AND (g.tgfoid >= 16384 OR (SELECT proname FROM pg_proc WHERE oid = g.tgfoid)
        !~ '^(RI_FKey_(check|noaction|restrict)_...|unique_key_recheck)$' OR EXISTS (
            SELECT FROM pg_class other
            WHERE other.oid = g.tgconstrrelid AND (other.relkind <> 'r' OR other.relhassubclass
                OR other.relforcerowsecurity)))
    OFFSET 0
) OR EXISTS (
    -- Defaults, generated columns and checks, with the indexes that a key's look-up would plan by.
    SELECT
    FROM (
        SELECT adbin::text FROM pg_attrdef WHERE adrelid = c.oid
        UNION ALL SELECT conbin::text FROM pg_constraint WHERE conrelid = c.oid
        UNION ALL SELECT concat(indexprs::text, indpred::text) FROM pg_index
        WHERE indrelid = ANY (ARRAY(SELECT tgconstrrelid FROM pg_trigger WHERE tgrelid = c.oid))
    ) AS expression (tree)
    WHERE tree ~ 'COERCETODOMAIN ' OR EXISTS (
        SELECT FROM regexp_matches(tree, 'funcid (\d+)', 'g') AS called (id)
        WHERE (
            SELECT p.oid >= 16384 OR p.proname ~ '_to_xml|^current_setting$' OR p.provolatile = 'v'
                AND p.proname <> ALL ('{clock_timestamp, gen_random_uuid, nextval, random, uuidv4, uuidv7}'::name[])
            FROM pg_proc p WHERE p.oid = called.id[1]::oid))
    OFFSET 0
)
