-- The table that is loaded, and the rows for it: about 90 bytes each in CSV, some of them quoted.
CREATE TABLE purchase (
    id bigint PRIMARY KEY,
    customer text NOT NULL,
    amount numeric(10, 2) NOT NULL,
    placed_at timestamptz NOT NULL,
    paid boolean NOT NULL,
    note text
);

CREATE FUNCTION purchases(count bigint) RETURNS SETOF purchase LANGUAGE sql AS $$
    SELECT
        n,
        'customer' || n * 7919 % 50000 || '@example.com',
        (n * 104729 % 1000000 / 100.0)::numeric(10, 2),
        timestamptz '2024-01-01' + n * interval '3 seconds',
        n % 3 > 0,
        CASE n % 4
            WHEN 0 THEN NULL
            WHEN 1 THEN 'Leave at door ' || n % 100 || ', ring "twice"'
            ELSE 'Order ' || md5(n::text)
        END
    FROM generate_series(1, count) n
$$;
