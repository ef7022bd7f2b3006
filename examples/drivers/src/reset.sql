-- What `discard all` does, except that the driver's prepared statements stay.

-- This ends a transaction if there is one, and logs no warning if there is none.
begin;
rollback;
close all;
set session authorization default;
reset all;
unlisten *;
select pg_advisory_unlock_all();
discard temp;
discard sequences;
do $$
declare
    prepared text;
begin
    for prepared in select name from pg_catalog.pg_prepared_statements where from_sql loop
        execute format('deallocate %I', prepared);
    end loop;
end $$;
