-- The fields of `Generated`, for the table $1.
SELECT
    ARRAY(SELECT attname FROM pg_catalog.pg_attribute WHERE attrelid = c.oid AND attgenerated <> ''),
    ARRAY(SELECT attname FROM pg_catalog.pg_attribute WHERE attrelid = c.oid AND attidentity = 'a'),
    relkind IN ('r', 'p') AND NOT relhasrules AND (reltype = pg_catalog.to_regtype($1)) IS TRUE
FROM pg_catalog.pg_class c
WHERE c.oid = $1::pg_catalog.regclass
