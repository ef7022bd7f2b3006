-- The file's own name, and its path, which changes when its folder is moved.
SELECT substr(file, length(rtrim(file, replace(replace(file, '/', ''), '\', ''))) + 1) AS "database",
    file AS path
FROM pragma_database_list WHERE name = 'main'
