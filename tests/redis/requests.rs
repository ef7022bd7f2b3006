//! Gets and puts.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;

use futures_util::{StreamExt, stream};
use tollgate::{Body, Error, ErrorKind, Item, Record, Request, Value};
use tollgate_test_support::redis::RedisServer;

use crate::{Cache, assert_error, shown};

fn script(text: &str) -> Request {
    Request::new("EVAL").arg(text).arg(0)
}

#[tokio::test]
async fn a_body_of_any_bytes_comes_back_unchanged() {
    let server = RedisServer::start();
    let cache = Cache::single(server.url()).await;
    let mut random = fastrand::Rng::with_seed(1);
    for length in [0, 1, 4090, 4096, 70_000, 9_000_000] {
        let body: Vec<u8> = (0..length).map(|_| random.u8(..)).collect();
        let pieces: Vec<_> = body.chunks(50_000).map(<[u8]>::to_vec).collect();
        let pieces = Body::from_stream(stream::iter(pieces).map(Ok::<_, Error>));
        cache.put(Request::new("SET").arg("k").body(pieces)).await;
        assert_eq!(server.cli(&["STRLEN", "k"]), length.to_string());
        assert!(cache.bytes("GET k").await == body);
        let inside = cache.values("MGET k").await;
        assert!(length < 2 || inside == [Value::Bytes(body)]);
    }
    assert_eq!(cache.pool.stats().opened, 1);
}

#[tokio::test]
async fn a_missing_key_differs_from_an_empty_string() {
    let server = RedisServer::start();
    let cache = Cache::single(server.url()).await;
    cache.put("SET empty ''").await;
    let mut empty = cache.broker.get("cache", "GET empty").await.unwrap();
    assert!(empty.metadata().is_empty());
    assert_eq!(empty.next().await.unwrap().unwrap(), Item::Bytes(vec![]));
    let mut missing = cache.broker.get("cache", "GET missing").await.unwrap();
    assert_eq!(missing.metadata()["nil"], "true");
    assert!(missing.next().await.is_none());
    let both = cache.values("MGET empty missing").await;
    assert_eq!(both, ["".into(), Value::Null]);
}

#[tokio::test]
async fn every_digit_survives() {
    let server = RedisServer::start();
    let cache = Cache::single(server.url()).await;
    for number in [i64::MIN, 9_007_199_254_740_993, i64::MAX] {
        let add = Request::new("INCRBY").arg(number).arg(number);
        assert_eq!(cache.values(add).await, [Value::Int(number)]);
    }
    let digits = "12345678901234567890.123456789";
    let decimal = Value::Decimal(digits.to_owned());
    let values = [decimal, u64::MAX.into(), (0.1 + 0.2).into(), true.into()];
    cache.put(Request::new("RPUSH list").args(values)).await;
    assert_eq!(
        server.cli(&["LRANGE", "list", "0", "-1"]),
        format!("{digits}\n18446744073709551615\n0.30000000000000004\n1")
    );
}

#[tokio::test]
async fn resp3_replies_keep_their_types() {
    let server = RedisServer::start();
    let cache = Cache::single(format!("{}?protocol=3", server.url())).await;
    for score in [f64::NEG_INFINITY, f64::MIN_POSITIVE, 0.1, f64::MAX] {
        cache.put(Request::new("ZADD z").arg(score).arg("m")).await;
        assert_eq!(cache.values("ZSCORE z m").await, [Value::Float(score)]);
    }
    cache.put("HSET h name bolt").await;
    let entry = |key: Value, value: Value| Record::new().with("key", key).with("value", value);
    let hash = cache.records("HGETALL h").await;
    assert_eq!(hash, [entry("name".into(), "bolt".into())]);
    assert!(cache.text("INFO server").await.starts_with("# Server"));

    let mixed = "redis.setresp(3); return {true, {big_number='-123456789012345678901234567890'}, \
        {map={a=1}}, {map={[2]='b'}}, {set={x=true}}, redis.error_reply('OOPS no'), {}}";
    let expected = [
        Value::Bool(true),
        Value::Decimal("-123456789012345678901234567890".to_owned()),
        Record::new().with("a", 1).into(),
        Value::List(vec![entry(2.into(), "b".into()).into()]),
        Value::List(vec!["x".into()]),
        Record::new().with("error", "OOPS no").into(),
        Value::List(vec![]),
    ];
    assert_eq!(cache.values(script(mixed)).await, expected);
}

#[tokio::test]
async fn a_reply_may_be_nested_100_deep_and_no_deeper() {
    let server = RedisServer::start();
    let cache = Cache::single(server.url()).await;
    let id = cache.id().await;
    let nested =
        |depth| script("local v = 7; for i = 1, ARGV[1] do v = {v} end; return v").arg(depth);
    let within = (1..100).fold(Value::Int(7), |value, _| Value::List(vec![value]));
    assert_eq!(cache.values(nested(100)).await, [within]);
    for depth in [101, 3000] {
        let error = cache.failed_get(nested(depth)).await;
        assert_error(&error, ErrorKind::Request, "more than 100 levels");
        assert!(!error.is_retry_safe());
    }
    assert_eq!(cache.id().await, id);
}

#[tokio::test]
async fn a_small_reply_that_would_be_a_huge_value_is_refused() {
    let server = RedisServer::start();
    let cache = Cache::single(server.url()).await;
    let wide = script("local v, none = {}, {}; for i = 1, 600000 do v[i] = none end; return {v}");
    server.cli(&["SETRANGE", "k", &(64 << 20).to_string(), "x"]);
    for request in [wide, "MGET k".into()] {
        let error = cache.failed_get(request).await;
        assert_error(&error, ErrorKind::Request, "more than 64 MiB");
        assert!(!error.is_retry_safe());
        assert_eq!(cache.text("ECHO next").await, "next");
    }
}

#[tokio::test]
async fn a_long_reply_streams_and_can_be_dropped_halfway() {
    let server = RedisServer::start();
    let cache = Cache::single(server.url()).await;
    cache.put(Request::new("RPUSH list").args(0..50_000)).await;
    let all: Vec<Value> = (0..50_000).map(|n| n.to_string().into()).collect();
    assert!(cache.values("LRANGE list 0 -1").await == all);

    let mut reply = cache.broker.get("cache", "LRANGE list 0 -1").await.unwrap();
    let first = reply.next().await.unwrap().unwrap();
    assert_eq!(first, Record::new().with("value", "0").into());
    assert_eq!(cache.pool.stats().leased, 1, "the rest is still unread");
    drop(reply);
    assert_eq!(cache.text("ECHO mine").await, "mine");
}

#[tokio::test]
async fn an_argument_is_one_word_whatever_it_holds() {
    let server = RedisServer::start();
    let cache = Cache::single(server.url()).await;
    let texts = ["two words", "\"", "a\r\nDEL list\r\n", "\\x41", "", "\0é"];
    cache.put(Request::new("RPUSH list").args(texts)).await;
    let stored = cache.values("LRANGE list 0 -1").await;
    assert_eq!(stored, texts.map(Value::from));
}

/// The server splits an inline command with the function that `redis-cli` uses.
#[tokio::test]
async fn a_command_is_split_as_redis_splits_it() {
    // Valkey takes some lines that Redis refuses.
    let server = RedisServer::builder().redis_itself().start();
    let cache = Cache::single(server.url()).await;
    let mut random = fastrand::Rng::with_seed(2);
    let parts = [
        " ", " ", "\t", "\"", "\" ", "'", "' ", "\\", "\\x", "4", "f", "n", "a", "b", "é", "\\\"",
    ];
    let (mut taken, mut refused) = (0, 0);
    for round in 0..600 {
        let length = random.usize(1..9);
        let words: String = (0..length).map(|_| parts[random.usize(..16)]).collect();
        let mut inline = TcpStream::connect(("127.0.0.1", server.port())).unwrap();
        let line = format!("RPUSH theirs{round} first {words}\r\n");
        inline.write_all(line.as_bytes()).unwrap();
        let mut answer = String::new();
        BufReader::new(inline).read_line(&mut answer).unwrap();

        let ours = format!("RPUSH ours{round} first {words}");
        if answer.contains("unbalanced quotes") {
            assert_error(&cache.failed_put(ours).await, ErrorKind::Request, "quote");
            refused += 1;
        } else {
            cache.put(ours).await;
            let list = async |name| cache.values(format!("LRANGE {name}{round} 0 -1")).await;
            assert_eq!(list("ours").await, list("theirs").await, "{words:?}");
            taken += 1;
        }
    }
    assert!(taken > 100 && refused > 100, "{taken} and {refused}");
}

#[tokio::test]
async fn a_bad_request_names_its_cause_and_changes_nothing() {
    let server = RedisServer::start();
    let cache = Cache::single(server.url()).await;
    let id = cache.id().await;
    let set = || Request::new("SET k");
    let failing = stream::iter([Ok(b"half".to_vec()), Err("the disk is gone")]);
    for (request, cause) in [
        (Request::new(" \n").arg("SET").arg("k").arg("v"), "empty"),
        ("SET k \"marker".into(), "not closed"),
        ("SET k \"marker\"s".into(), "followed by a space"),
        ("RPUSH k marker\nRPUSH k 2".into(), "several lines"),
        (set().arg(Value::Null), "argument 1 is null"),
        (set().arg(vec![Value::Int(1)]), "argument 1 is a list"),
        (set().body(Record::new().with("a", 1)), "not records"),
        (set().key(["id"]).body("v"), "upsert"),
        (set().body(Body::from_stream(failing)), "the disk is gone"),
        (set(), "ERR wrong number of arguments for 'set'"),
        ("AUHT marker".into(), "unknown command"),
    ] {
        let error = cache.failed_put(request).await;
        assert_error(&error, ErrorKind::Request, cause);
        assert!(error.is_retry_safe() && !shown(&error).contains("marker"));
    }
    assert_eq!(server.cli(&["DBSIZE"]), "0");
    assert_eq!(cache.id().await, id);
}

#[tokio::test]
async fn a_refusal_keeps_the_drivers_error_and_the_connection() {
    let server = RedisServer::start();
    let cache = Cache::single(server.url()).await;
    let id = cache.id().await;
    cache.put("SET k v").await;
    let error = cache.failed_get("LLEN k").await;
    assert_error(&error, ErrorKind::Request, "cache: WRONGTYPE Operation");
    let source = std::error::Error::source(&error).unwrap();
    let source = source.downcast_ref::<redis::RedisError>().unwrap();
    assert_eq!([source.code(), error.code()], [Some("WRONGTYPE"); 2]);

    let quoting = cache.failed_get(r#"OBJECT "\xff\x1b[2J""#).await;
    assert_error(&quoting, ErrorKind::Request, "unknown subcommand");
    assert!(!shown(&quoting).contains('\x1b'));
    assert_eq!(cache.id().await, id);
}

#[tokio::test]
async fn a_script_that_fails_after_a_write_is_not_repeated() {
    let server = RedisServer::start();
    let cache = Cache::single(server.url()).await;
    let text = "redis.call('INCR', 'runs'); return redis.error_reply('LOADING not really')";
    let error = cache.failed_put(script(text)).await;
    assert_error(&error, ErrorKind::Request, "not really");
    assert!(!error.is_retry_safe());
    assert_eq!(server.cli(&["GET", "runs"]), "1");
}

#[tokio::test]
async fn a_script_is_not_blamed_for_a_server_without_memory() {
    let server = RedisServer::start();
    let cache = Cache::single(server.url()).await;
    server.cli(&["CONFIG", "SET", "maxmemory", "1"]);
    let write = script("return redis.call('INCR', 'n')");
    let error = cache.failed_put(write).await;
    assert_error(&error, ErrorKind::Overloaded, "OOM");
    assert!(!error.is_retry_safe());
}

#[tokio::test]
async fn a_body_that_is_too_large_is_refused_with_the_cause() {
    let server = RedisServer::builder();
    let server = server.config("proto-max-bulk-len 1mb").start();
    let cache = Cache::single(server.url()).await;
    let set = |length| Request::new("SET k").body(vec![0; length]);
    for length in [(1 << 20) + 1, 30 << 20] {
        let error = cache.failed_put(set(length)).await;
        assert_error(&error, ErrorKind::Request, "invalid bulk length");
        assert_eq!(cache.text("ECHO next").await, "next");
    }
    let error = cache.failed_put(set((64 << 20) + 1)).await;
    assert_error(&error, ErrorKind::Request, "larger than 64 MiB");
    assert_eq!(server.cli(&["DBSIZE"]), "0");
}

#[tokio::test]
async fn a_command_that_would_take_the_connection_over_is_not_sent() {
    let server = RedisServer::start();
    let cache = Cache::single(server.url()).await;
    let id = cache.id().await;
    for (request, name) in [
        (Request::new("subscribe news"), "SUBSCRIBE"),
        (Request::new("\"\\x50Subscribe\" *"), "PSUBSCRIBE"),
        (Request::new("UNSUBSCRIBE a b"), "UNSUBSCRIBE"),
        (Request::new("MONITOR"), "MONITOR"),
        (Request::new("PSYNC ? -1"), "PSYNC"),
        (Request::new("QUIT"), "QUIT"),
        (Request::new("SCRIPT DEBUG YES"), "SCRIPT DEBUG"),
        (
            Request::new("CLIENT").args(["reply", "off"]),
            "CLIENT REPLY",
        ),
    ] {
        let error = cache.failed_get(request).await;
        let words = format!("`{name}` is refused, because");
        assert_error(&error, ErrorKind::Request, &words);
    }
    assert_eq!(cache.id().await, id);
    assert!(server.clients()[0].contains(" flags=N "));
}
