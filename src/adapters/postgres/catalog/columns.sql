-- What the description of `SELECT *` does not say about the columns of the table $1.
SELECT
    a.attname AS name,
    pg_catalog.format_type(a.atttypid, a.atttypmod) AS declared,
    NOT a.attnotnull AS nullable,
    a.attgenerated <> '' AS generated,
    pg_catalog.array_position(k.conkey, a.attnum)::int8 AS key,
    CASE
        WHEN a.atttypid IN ('varchar'::pg_catalog.regtype, 'bpchar'::pg_catalog.regtype)
            AND a.atttypmod > 4 THEN a.atttypmod - 4
    END AS length,
    pg_catalog.col_description(a.attrelid, a.attnum) AS comment
FROM pg_catalog.pg_attribute a
LEFT JOIN pg_catalog.pg_constraint k ON k.conrelid = a.attrelid AND k.contype = 'p'
WHERE a.attrelid = $1::pg_catalog.regclass AND a.attnum > 0 AND NOT a.attisdropped
ORDER BY a.attnum
