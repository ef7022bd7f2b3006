SELECT pg_catalog.pg_advisory_unlock_all(), pg_catalog.setseed($1), CASE
    WHEN pg_catalog.count(*) < $2 OR pg_catalog.bool_or(from_sql)
    THEN 'a function has changed the prepared statements'
END::pg_catalog.int4
FROM pg_catalog.pg_prepared_statement()
