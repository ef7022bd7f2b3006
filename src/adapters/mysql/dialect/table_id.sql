-- It needs the right `PROCESS`, and also shows a `TRUNCATE`.
SELECT MAX(table_id) AS table_id
FROM /*!80000 information_schema.innodb_tables */ /*M! information_schema.innodb_sys_tables */
WHERE SUBSTRING_INDEX(name, '/', 1) = COALESCE({schema}, DATABASE())
  AND (SUBSTRING_INDEX(name, '/', -1) = {name}
       OR {table} IS NULL AND LOCATE(SUBSTRING_INDEX(name, '/', -1), {name}) > 0)
