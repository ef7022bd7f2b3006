create table item (
    tenant bigint not null default current_setting('app.tenant')::bigint,
    id bigint not null,
    name text not null,
    stock integer not null check (stock >= 0),
    primary key (tenant, id)
);

-- Without the setting, a query sees no row. `force` holds the table's owner to that too.
alter table item enable row level security, force row level security;
create policy own on item using (tenant = nullif(current_setting('app.tenant', true), '')::bigint);

create function announce() returns trigger language plpgsql as $$
begin
    perform pg_notify('item_' || new.tenant, new.id::text);
    return null;
end $$;
create trigger announce after insert or update on item for each row execute function announce();
