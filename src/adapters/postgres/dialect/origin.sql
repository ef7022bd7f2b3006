SELECT
    (SELECT oid::text FROM pg_catalog.pg_database WHERE datname = current_database()) AS database,
    -- Migrations make views anew all the time, so only a table counts.
    (SELECT oid::text FROM pg_catalog.pg_class
     WHERE oid = to_regclass({table}::text) AND relkind IN ('r', 'p')) AS relation,
    -- A copy of a cluster has all of its ids.
    concat(inet_server_addr(), ':', current_setting('port')) AS address,
    current_schemas(false)::text AS schemas,
    -- `RESTART` changes a sequence's file.
    (SELECT sum(pg_relation_filenode(objid)::int8)::text FROM pg_catalog.pg_depend
     WHERE refclassid = 'pg_class'::regclass AND refobjid = to_regclass({table}::text)
       AND classid = refclassid AND objid IN (SELECT seqrelid FROM pg_catalog.pg_sequence)) AS sequences,
    -- `TRUNCATE` changes a table's file. A query may read any table whose name it has.
    coalesce(
        pg_relation_filenode(to_regclass({table}::text))::text,
        (SELECT sum(relfilenode::int8)::text FROM pg_catalog.pg_class
         WHERE {table}::text IS NULL AND relkind = 'r' AND relpersistence <> 't'
           AND strpos(lower({name}::text), lower(relname::text)) > 0)
    ) AS files
