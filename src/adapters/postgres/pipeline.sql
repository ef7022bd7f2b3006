-- The longest that a shared statement may run and wait for a lock, unless the session allows less.
SELECT pg_catalog.set_config(name, most, false)
FROM (VALUES ('statement_timeout', '100ms'), ('lock_timeout', '5ms')) AS limits (name, most)
WHERE pg_catalog.current_setting(name)::pg_catalog.interval NOT BETWEEN '1ms' AND most::pg_catalog.interval
