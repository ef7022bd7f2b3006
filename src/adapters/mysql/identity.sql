SELECT UNIX_TIMESTAMP();
SHOW GLOBAL STATUS LIKE 'Uptime';
SELECT UNIX_TIMESTAMP(), id, host, CONCAT(@@hostname, ':', @@port)
FROM information_schema.processlist WHERE id = CONNECTION_ID()
