SELECT schema_version,
    -- A rowid is one more than the highest that is left, unless the table has `AUTOINCREMENT`.
    CASE WHEN NOT EXISTS (
        SELECT 1 FROM sqlite_schema t
        WHERE t.type = 'table' AND t.name = {name} COLLATE NOCASE
          AND (t.sql LIKE '%autoincrement%' OR EXISTS (
              SELECT 1 FROM pragma_table_xinfo(t.name) c
              WHERE c.name = {column} COLLATE NOCASE AND (c.pk = 0 OR upper(c.type) <> 'INTEGER')))
    ) THEN 1 END AS reuses_ids
FROM pragma_schema_version
