-- Moves the sequence $1 past the numbers from $2 to $3, in its own steps and never back. A role that
-- may only use it draws the numbers between.
SELECT CASE
    WHEN pg_catalog.has_sequence_privilege($1, 'UPDATE')
        THEN pg_catalog.setval($1, (drawn + steps * seqincrement)::pg_catalog.int8)
    WHEN steps <= 10000000
        THEN (SELECT pg_catalog.count(pg_catalog.nextval($1)) FROM pg_catalog.generate_series(1, steps))
END
FROM (
    SELECT seqincrement, given, COALESCE(
        CASE WHEN pg_catalog.has_sequence_privilege($1, 'SELECT, USAGE')
            THEN pg_catalog.pg_sequence_last_value($1) END,
        pg_catalog.nextval($1)
    ) AS drawn
    FROM pg_catalog.pg_sequence, LATERAL (SELECT CASE WHEN seqincrement > 0 THEN $3 ELSE $2 END) _ (given)
    WHERE seqrelid = $1 AND given BETWEEN seqmin AND seqmax
        AND pg_catalog.has_sequence_privilege($1, 'USAGE, UPDATE')
) state, LATERAL (SELECT pg_catalog.div(given::pg_catalog.numeric - drawn, seqincrement)) _ (steps)
WHERE steps > 0
