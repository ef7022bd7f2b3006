create table store (
    -- Tells whether a key is this store's.
    key_check blob not null
) strict;

create table resource (
    name text primary key,
    -- A nonce, and then its JSON under ChaCha20-Poly1305, with the name as associated data.
    definition blob not null
) strict;

create table token (
    id integer primary key,
    -- HMAC-SHA-256 of the token.
    digest blob not null unique,
    user text not null,
    admin integer not null,
    label text not null,
    created text not null,
    revoked text
) strict;

create table audit (
    id integer primary key,
    time text not null,
    user text not null,
    action text not null,
    subject text not null,
    detail text not null
) strict;
