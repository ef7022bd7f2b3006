-- The working folder of the last process that opened it, at which relative paths begin.
alter table store add column folder text;

alter table token add column expires text;

-- What checks a SCRAM proof of the token, sealed as a definition is, with `verifier` as associated data.
alter table token add column verifier blob;

-- The names that a resource had, by which flows and commands still find it. A later row is a later
-- rename.
create table former_name (
    name text not null,
    former text not null,
    unique (name, former) on conflict replace
) strict;

create table paused_flow (
    name text primary key
) strict;
