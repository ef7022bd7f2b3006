create table {table} (
    flow varchar(200) not null,
    source varchar(32) not null,
    name varchar(40) not null,
    value {text} not null,
    primary key (source, name)
)
