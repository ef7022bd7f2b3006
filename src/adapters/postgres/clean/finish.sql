-- The part of a reset that is a query. $1 is a new seed. No statement can deallocate on a condition,
-- so this one fails if SQL has prepared any, or has left fewer than $2.
SELECT pg_catalog.pg_advisory_unlock_all(), pg_catalog.setseed($1), CASE
    WHEN pg_catalog.count(*) < $2 OR pg_catalog.bool_or(from_sql)
    THEN 'a function has changed the prepared statements'
END::pg_catalog.int4
FROM pg_catalog.pg_prepared_statement()
