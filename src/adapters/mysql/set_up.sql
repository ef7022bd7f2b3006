SET NAMES utf8mb4, autocommit = 1,
    sql_mode = TRIM(LEADING ',' FROM CONCAT(@@sql_mode, ',STRICT_TRANS_TABLES'));
SELECT VERSION(), @@max_allowed_packet, DATABASE(), CURRENT_ROLE(), @@max_prepared_stmt_count;
