//! The commands that are known to leave nothing in their connection, and which of them can share one.

/// Whether `name`, in upper case, is a built-in command that neither blocks nor changes the
/// connection, whatever its arguments.
#[rustfmt::skip]
pub(super) fn is_stateless(name: &str) -> bool {
    matches!(
        name,
        // Strings and bits
        "APPEND" | "BITCOUNT" | "BITFIELD" | "BITFIELD_RO" | "BITOP" | "BITPOS" | "DECR" | "DECRBY"
        | "GET" | "GETBIT" | "GETDEL" | "GETEX" | "GETRANGE" | "GETSET" | "INCR" | "INCRBY"
        | "INCRBYFLOAT" | "LCS" | "MGET" | "MSET" | "MSETNX" | "PSETEX" | "SET" | "SETBIT" | "SETEX"
        | "SETNX" | "SETRANGE" | "STRLEN" | "SUBSTR"
        // Keys
        | "COPY" | "DBSIZE" | "DEL" | "DUMP" | "EXISTS" | "EXPIRE" | "EXPIREAT" | "EXPIRETIME"
        | "KEYS" | "MOVE" | "OBJECT" | "PERSIST" | "PEXPIRE" | "PEXPIREAT" | "PEXPIRETIME" | "PTTL"
        | "RANDOMKEY" | "RENAME" | "RENAMENX" | "RESTORE" | "SCAN" | "SORT" | "SORT_RO" | "TOUCH"
        | "TTL" | "TYPE" | "UNLINK"
        // Hashes
        | "HDEL" | "HEXISTS" | "HEXPIRE" | "HEXPIREAT" | "HEXPIRETIME" | "HGET" | "HGETALL"
        | "HGETDEL" | "HGETEX" | "HINCRBY" | "HINCRBYFLOAT" | "HKEYS" | "HLEN" | "HMGET" | "HMSET"
        | "HPERSIST" | "HPEXPIRE" | "HPEXPIREAT" | "HPEXPIRETIME" | "HPTTL" | "HRANDFIELD" | "HSCAN"
        | "HSET" | "HSETEX" | "HSETNX" | "HSTRLEN" | "HTTL" | "HVALS"
        // Lists
        | "LINDEX" | "LINSERT" | "LLEN" | "LMOVE" | "LMPOP" | "LPOP" | "LPOS" | "LPUSH" | "LPUSHX"
        | "LRANGE" | "LREM" | "LSET" | "LTRIM" | "RPOP" | "RPOPLPUSH" | "RPUSH" | "RPUSHX"
        // Sets
        | "SADD" | "SCARD" | "SDIFF" | "SDIFFSTORE" | "SINTER" | "SINTERCARD" | "SINTERSTORE"
        | "SISMEMBER" | "SMEMBERS" | "SMISMEMBER" | "SMOVE" | "SPOP" | "SRANDMEMBER" | "SREM"
        | "SSCAN" | "SUNION" | "SUNIONSTORE"
        // Sorted sets
        | "ZADD" | "ZCARD" | "ZCOUNT" | "ZDIFF" | "ZDIFFSTORE" | "ZINCRBY" | "ZINTER" | "ZINTERCARD"
        | "ZINTERSTORE" | "ZLEXCOUNT" | "ZMPOP" | "ZMSCORE" | "ZPOPMAX" | "ZPOPMIN" | "ZRANDMEMBER"
        | "ZRANGE" | "ZRANGEBYLEX" | "ZRANGEBYSCORE" | "ZRANGESTORE" | "ZRANK" | "ZREM"
        | "ZREMRANGEBYLEX" | "ZREMRANGEBYRANK" | "ZREMRANGEBYSCORE" | "ZREVRANGE" | "ZREVRANGEBYLEX"
        | "ZREVRANGEBYSCORE" | "ZREVRANK" | "ZSCAN" | "ZSCORE" | "ZUNION" | "ZUNIONSTORE"
        // Streams
        | "XACK" | "XADD" | "XAUTOCLAIM" | "XCLAIM" | "XDEL" | "XGROUP" | "XINFO" | "XLEN"
        | "XPENDING" | "XRANGE" | "XREVRANGE" | "XSETID" | "XTRIM"
        // Places and counters
        | "GEOADD" | "GEODIST" | "GEOHASH" | "GEOPOS" | "GEORADIUS" | "GEORADIUS_RO"
        | "GEORADIUSBYMEMBER" | "GEORADIUSBYMEMBER_RO" | "GEOSEARCH" | "GEOSEARCHSTORE" | "PFADD"
        | "PFCOUNT" | "PFMERGE"
        // A script's commands run as another client, so even its `SELECT` ends with it.
        | "EVAL_RO" | "EVALSHA_RO" | "FCALL_RO" | "FUNCTION"
        // The server as a whole
        | "ACL" | "BGREWRITEAOF" | "BGSAVE" | "CLUSTER" | "COMMAND" | "CONFIG" | "ECHO" | "FLUSHALL"
        | "FLUSHDB" | "INFO" | "LASTSAVE" | "LATENCY" | "MEMORY" | "PING" | "PUBLISH" | "PUBSUB"
        | "ROLE" | "SAVE" | "SLOWLOG" | "SPUBLISH" | "SWAPDB" | "TIME"
    )
}

/// Whether it is a stateless command that changes nothing, and is for one key or a few.
#[rustfmt::skip]
pub(super) fn only_reads(name: &str) -> bool {
    matches!(
        name,
        "GET" | "MGET" | "GETRANGE" | "HGET" | "HGETALL" | "HKEYS" | "HMGET" | "HVALS" | "HSCAN"
        | "HRANDFIELD" | "HTTL" | "HPTTL" | "LINDEX" | "LPOS" | "LRANGE" | "SMEMBERS" | "SRANDMEMBER"
        | "SSCAN" | "SDIFF" | "SINTER" | "SUNION" | "ZRANGE" | "ZRANGEBYLEX" | "ZRANGEBYSCORE"
        | "ZREVRANGE" | "ZREVRANGEBYLEX" | "ZREVRANGEBYSCORE" | "ZRANDMEMBER" | "ZSCAN" | "XRANGE"
        | "XREVRANGE" | "GEOSEARCH" | "GEOPOS" | "GEOHASH" | "SCAN"
    )
}

/// Whether it is a stateless command that changes nothing, and whose reply is no larger than the
/// command, or a number or so.
#[rustfmt::skip]
pub(super) fn reads_little(name: &str) -> bool {
    matches!(
        name,
        "STRLEN" | "GETBIT" | "BITCOUNT" | "BITPOS" | "EXISTS" | "TYPE" | "TTL" | "PTTL" | "HEXISTS"
        | "HLEN" | "HSTRLEN" | "LLEN" | "SCARD" | "SISMEMBER" | "SMISMEMBER" | "ZCARD" | "ZCOUNT"
        | "ZSCORE" | "ZMSCORE" | "ZRANK" | "ZREVRANK" | "XLEN" | "GEODIST" | "PFCOUNT" | "PING" | "ECHO"
        | "TIME" | "DBSIZE"
    )
}

/// Whether it is a stateless command with such a reply that may change something.
#[rustfmt::skip]
pub(super) fn writes_with_small_reply(name: &str) -> bool {
    matches!(
        name,
        // Strings and keys
        "SET" | "SETEX" | "PSETEX" | "SETNX" | "MSET" | "MSETNX" | "APPEND" | "SETRANGE" | "INCR"
        | "INCRBY" | "INCRBYFLOAT" | "DECR" | "DECRBY" | "SETBIT" | "BITFIELD" | "DEL" | "UNLINK"
        | "TOUCH" | "EXPIRE" | "EXPIREAT" | "PEXPIRE" | "PEXPIREAT" | "PERSIST" | "RENAME" | "RENAMENX"
        // Hashes, lists and sets
        | "HSET" | "HMSET" | "HSETNX" | "HDEL" | "HINCRBY" | "HINCRBYFLOAT" | "HEXPIRE" | "HPEXPIRE"
        | "LPUSH" | "LPUSHX" | "RPUSH" | "RPUSHX" | "LINSERT" | "LREM" | "LSET" | "LTRIM" | "SADD"
        | "SREM" | "SMOVE"
        // Sorted sets, streams, places and counters
        | "ZADD" | "ZREM" | "ZINCRBY" | "ZREMRANGEBYRANK" | "ZREMRANGEBYSCORE" | "XADD" | "XACK" | "XDEL"
        | "XTRIM" | "GEOADD" | "PFADD" | "PUBLISH"
    )
}

#[test]
fn every_command_that_shares_is_stateless() {
    let names = include_str!("stateless.rs").split(|one: char| !one.is_ascii_uppercase());
    let shared =
        Vec::from_iter(names.filter(|name| {
            only_reads(name) || reads_little(name) || writes_with_small_reply(name)
        }));
    assert!(shared.len() > 100 && shared.into_iter().all(is_stateless));
}
