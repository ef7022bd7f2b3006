-- Whether the server takes no writes, and nobody asked for a read-only session: not the URL's
-- options ('client'), the role's settings or a SET.
SELECT CASE
    WHEN setting = 'on' THEN source NOT IN ('client', 'user', 'database user', 'session')
    ELSE pg_catalog.pg_is_in_recovery()
END
FROM pg_catalog.pg_settings
WHERE name = 'default_transaction_read_only';
