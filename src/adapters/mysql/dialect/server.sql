-- Only MySQL runs the first comment, and only MariaDB the second.
SELECT DATABASE() AS `database`,
    /*!80000 @@server_uuid */ /*M! CONCAT(@@hostname, ':', @@port, @@datadir) */ AS server
