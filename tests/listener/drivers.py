"""Uses psycopg and asyncpg as their users do, through a listener with two connections."""

import asyncio
import sys
import threading

import asyncpg
import psycopg

TENANT = "select current_setting('app.tenant')"


def with_psycopg(url: str) -> None:
    clients = [psycopg.connect(url, prepare_threshold=1) for _ in range(5)]
    for nth, client in enumerate(clients):
        client.execute("select set_config(%s, %s, false)", ["app.tenant", str(nth)])
        client.commit()
    for turn in range(6):
        for nth, client in enumerate(clients):
            assert client.execute(TENANT).fetchall() == [(str(nth),)]
            # A rollback has it deallocate its statements.
            client.rollback() if turn == 3 else client.commit()

    client = clients[0]
    client.execute("create table item (id int primary key)")
    with client.cursor().copy("copy item from stdin") as copy:
        for number in range(1000):
            copy.write_row([number])
    with client.pipeline():
        client.cursor().executemany("insert into item values (%s)", [[1000], [1001]])
    client.commit()
    with client.cursor("held", withhold=True) as held:
        held.execute("select id from item order by id")
        client.commit()
        assert clients[1].execute("select count(*) from pg_cursors").fetchall() == [(0,)]
        clients[1].commit()
        assert len(held.fetchall()) == 1002
    client.commit()

    done = threading.Event()

    def cancel() -> None:
        while not done.wait(0.1):
            client.cancel()

    threading.Thread(target=cancel).start()
    try:
        client.execute("select pg_sleep(20)")
        raise AssertionError("it was not cancelled")
    except psycopg.errors.QueryCanceled:
        client.close()
    finally:
        done.set()


async def with_asyncpg(url: str) -> None:
    settings = {"app.tenant": "given"}
    async with asyncpg.create_pool(url, min_size=6, max_size=6, server_settings=settings) as pool:

        async def work(nth: int) -> None:
            async with pool.acquire() as client:
                assert await client.fetchval(TENANT) == "given"
                await client.execute(f"set app.tenant = '{nth}'")
                async with client.transaction():
                    rows = client.cursor("select id from item where id < $1", nth, prefetch=3)
                    assert len([row async for row in rows]) == nth
                assert await client.fetchval(TENANT) == str(nth)

        await asyncio.gather(*map(work, range(30)))

        # It sends no Sync after these, and there are more of them than connections.
        held = [await pool.acquire() for _ in range(4)]
        statements = [await client.prepare("select 1") for client in held]
        assert [await statement.fetchval() for statement in statements] == [1] * 4
        await asyncio.gather(*map(pool.release, held))

        async with pool.acquire() as client:
            first = "select * from item where id = 1"
            assert tuple(await client.fetchrow(first)) == (1,)
            await pool.execute("alter table item add name text")
            assert tuple(await client.fetchrow(first)) == (1, None)

            heard: asyncio.Queue[tuple[bool, str]] = asyncio.Queue()
            own = client.get_server_pid()
            await client.add_listener("news", lambda *of: heard.put_nowait((of[1] == own, of[3])))
            await pool.execute("notify news, 'hello'")
            await client.execute("notify news, 'own'")
            messages = {await asyncio.wait_for(heard.get(), 30) for _ in range(2)}
            assert messages == {(False, "hello"), (True, "own")}


with_psycopg(sys.argv[1])
print("psycopg")
asyncio.run(with_asyncpg(sys.argv[1]))
print("asyncpg")
