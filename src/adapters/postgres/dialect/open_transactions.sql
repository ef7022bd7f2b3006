-- Every role sees the locks that transactions hold on their own ids.
SELECT coalesce(l.virtualxid, l.transactionid::text), l.locktype = 'transactionid'
FROM pg_catalog.pg_locks l LEFT JOIN pg_catalog.pg_stat_activity a USING (pid)
WHERE l.locktype IN ('virtualxid', 'transactionid') AND l.mode = 'ExclusiveLock' AND l.granted
  AND NOT pg_is_in_recovery()
  -- A prepared transaction has no process, and autovacuum has no user.
  AND (l.pid IS NULL
       OR l.pid <> pg_backend_pid() AND a.datname = current_database() AND a.usesysid IS NOT NULL)
UNION ALL
-- A standby knows those of its primary that have written.
SELECT id::text, true
FROM txid_current_snapshot() s, generate_series(txid_snapshot_xmin(s), txid_snapshot_xmax(s) - 1) id
WHERE pg_is_in_recovery() AND txid_status(id) = 'in progress'
