-- `refused` and `latest` are the note's last refusal and its latest time of any kind.
create table note (
    key blob primary key,
    refused integer not null,
    latest integer not null,
    value text not null
) without rowid;
