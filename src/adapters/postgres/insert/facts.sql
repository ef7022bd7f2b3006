-- The fields of `Facts`, for the table $1. $2 says that the put has a key, and so may update.
WITH RECURSIVE family (member) AS (
    SELECT $1::pg_catalog.regclass::pg_catalog.oid
    UNION ALL
    SELECT inhrelid FROM pg_catalog.pg_inherits JOIN family ON inhparent = member
), fired AS (
    -- The bits of `tgtype` are 1 for each row, 2 before, 4 insert and 16 update.
    SELECT tgisinternal, tgfoid, tginitdeferred OR tgtype & 3 = 3 AS ignores_statements
    FROM pg_catalog.pg_trigger
    WHERE tgrelid = ANY (ARRAY(TABLE family))
        AND tgenabled <> 'D'
        AND tgtype & CASE WHEN $2 THEN 20 ELSE 4 END <> 0
        -- A foreign key to or from another table does not see this one's other rows.
        AND NOT (tgisinternal AND tgconstrrelid <> 0 AND tgconstrrelid <> ALL (ARRAY(TABLE family)))
), called (routine, is_check) AS (
    SELECT tgfoid, false FROM fired WHERE NOT tgisinternal
    UNION ALL
    SELECT refobjid, is_check
    FROM (
        SELECT tableoid, oid, false FROM pg_catalog.pg_attrdef WHERE adrelid = ANY (ARRAY(TABLE family))
        UNION ALL
        SELECT tableoid, oid, true FROM pg_catalog.pg_constraint
        WHERE conrelid = ANY (ARRAY(TABLE family)) AND contype = 'c'
    ) _ (home, id, is_check)
    JOIN pg_catalog.pg_depend ON classid = home AND objid = id
    WHERE refclassid = 'pg_catalog.pg_proc'::pg_catalog.regclass
), numbered (attname, sequence) AS (
    SELECT attname, objid FROM pg_catalog.pg_attribute
    JOIN pg_catalog.pg_depend ON refobjid = attrelid AND refobjsubid = attnum
    WHERE attrelid = $1::pg_catalog.regclass AND attidentity <> '' AND deptype = 'i'
        AND refclassid = 'pg_catalog.pg_class'::pg_catalog.regclass AND classid = refclassid
    UNION ALL
    SELECT attname, refobjid FROM pg_catalog.pg_attrdef d
    JOIN pg_catalog.pg_attribute ON attrelid = adrelid AND attnum = adnum
    JOIN pg_catalog.pg_depend ON classid = d.tableoid AND objid = d.oid
    WHERE adrelid = $1::pg_catalog.regclass AND refobjid <> adrelid
        AND refclassid = 'pg_catalog.pg_class'::pg_catalog.regclass
        AND pg_catalog.pg_get_expr(adbin, adrelid) LIKE 'nextval(%::regclass)'
)
SELECT
    ARRAY(SELECT attname FROM pg_catalog.pg_attribute WHERE attrelid = c.oid AND attgenerated <> ''),
    ARRAY(SELECT attname FROM pg_catalog.pg_attribute WHERE attrelid = c.oid AND attidentity = 'a'),
    ARRAY(
        SELECT attname FROM pg_catalog.pg_attribute
        WHERE attrelid = c.oid AND attnum > 0 AND NOT atthasdef
            AND (SELECT typtype = 'd' FROM pg_catalog.pg_type t WHERE t.oid = atttypid)
    ),
    is_table AND (reltype = pg_catalog.to_regtype($1)) IS TRUE,
    is_table AND NOT EXISTS (SELECT FROM fired WHERE NOT ignores_statements)
        -- A stable function does not see its statement's earlier rows, nor a check those of a COPY.
        AND NOT EXISTS (
            SELECT FROM called
            WHERE (
                SELECT provolatile = 's' OR (is_check AND provolatile = 'v')
                FROM pg_catalog.pg_proc p WHERE p.oid = routine
            )
        ),
    NOT EXISTS (SELECT FROM fired WHERE NOT tgisinternal)
        AND NOT pg_catalog.row_security_active(c.oid)
        AND pg_catalog.has_table_privilege(c.oid, 'INSERT'),
    pg_catalog.current_setting('transaction_read_only') = 'on',
    ARRAY(SELECT attname FROM numbered ORDER BY attname),
    ARRAY(SELECT sequence FROM numbered ORDER BY attname),
    ARRAY(
        SELECT attname FROM pg_catalog.pg_index
        JOIN pg_catalog.pg_attribute ON attrelid = indrelid AND attnum = ANY (indkey)
        WHERE $2 AND indrelid = c.oid AND indisunique AND NOT indisprimary
            AND pg_catalog.pg_get_indexdef(indexrelid) LIKE '%) NULLS NOT DISTINCT%'
    )
FROM pg_catalog.pg_class c, LATERAL (SELECT relkind IN ('r', 'p') AND NOT relhasrules) _ (is_table)
WHERE c.oid = $1::pg_catalog.regclass
