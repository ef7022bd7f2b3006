-- A query may read any table whose name it has.
SELECT MAX(create_time) AS created,
    MAX(IF(engine IN (SELECT engine FROM information_schema.engines WHERE transactions = 'NO'), 1, NULL))
        AS lacks_locks
FROM information_schema.tables
WHERE table_schema = COALESCE({schema}, DATABASE())
  AND (table_name = {name} OR {table} IS NULL AND LOCATE(table_name, {name}) > 0)
