-- `source` tells apart what one flow has read under different settings.
create table place (
    source text not null,
    name text not null,
    value text not null,
    primary key (source, name)
) without rowid;
