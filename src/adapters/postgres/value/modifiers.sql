-- The modifiers within the types $1: a domain's own, and that of each field of a composite type.
SELECT oid, ''::pg_catalog.name, typtypmod FROM pg_catalog.pg_type WHERE oid = ANY ($1) AND typtypmod >= 0
UNION ALL
SELECT t.oid, attname, atttypmod
FROM pg_catalog.pg_type t JOIN pg_catalog.pg_attribute ON attrelid = typrelid
WHERE t.oid = ANY ($1) AND atttypmod >= 0
