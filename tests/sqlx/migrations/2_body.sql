alter table note add column body text;
insert into note values (1, 'first');
