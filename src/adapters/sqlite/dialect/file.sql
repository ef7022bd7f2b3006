-- The file's own name; its path, which changes when its folder is moved; and its age.
SELECT substr(file, length(rtrim(file, replace(replace(file, '/', ''), '\', ''))) + 1) AS "database",
    file AS path,
    tollgate_file_made() AS made
FROM pragma_database_list WHERE name = 'main'
