//! A `GET` of 100 bytes on Redis. No pool checks a connection that was just used, as far as its
//! settings allow: deadpool-redis pings at each take. A lease has no timeout for a reply, so the
//! peers' connections have the driver's switched off.

use std::hint::black_box;

use redis::aio::{ConnectionLike, MultiplexedConnection};
use redis::{AsyncConnectionConfig, Client, RedisError};
use tollgate::redis::Redis;
use tollgate::{Broker, Request};

use crate::{SIZE, WAIT_TIMEOUT, Way, Work, broker};

fn untimed() -> AsyncConnectionConfig {
    AsyncConnectionConfig::new().set_response_timeout(None)
}

/// bb8-redis's manager takes no settings for its connections.
pub struct Untimed(Client);

impl bb8::ManageConnection for Untimed {
    type Connection = MultiplexedConnection;
    type Error = RedisError;

    async fn connect(&self) -> Result<MultiplexedConnection, RedisError> {
        self.0
            .get_multiplexed_async_connection_with_config(&untimed())
            .await
    }

    async fn is_valid(&self, connection: &mut MultiplexedConnection) -> Result<(), RedisError> {
        redis::cmd("PING").exec_async(connection).await
    }

    fn has_broken(&self, _: &mut MultiplexedConnection) -> bool {
        false
    }
}

#[derive(Clone)]
pub enum Cache {
    Lease(tollgate::Pool<Redis>),
    Get(Broker),
    Deadpool(deadpool_redis::Pool),
    Bb8(bb8::Pool<Untimed>),
    Multiplexed(MultiplexedConnection),
}

async fn get(connection: &mut impl ConnectionLike) {
    black_box::<Vec<u8>>(
        redis::cmd("GET")
            .arg("key")
            .query_async(connection)
            .await
            .unwrap(),
    );
}

impl Way for Cache {
    const NAMES: &[&str] = &["get", "lease", "deadpool", "bb8", "multiplexed"];

    async fn all(url: &str, _: Work) -> Vec<Self> {
        let broker = broker(Redis::default(), tollgate::Resource::new(url)).await;
        let manager = deadpool_redis::Manager::new_with_config(url, untimed()).unwrap();
        let deadpool = deadpool_redis::Pool::builder(manager)
            .max_size(SIZE)
            .wait_timeout(Some(WAIT_TIMEOUT))
            .runtime(deadpool_redis::Runtime::Tokio1);
        let bb8 = bb8::Pool::builder()
            .max_size(SIZE as u32)
            .test_on_check_out(false);
        let client = Client::open(url).unwrap();
        let config = untimed();
        let multiplexed = client.get_multiplexed_async_connection_with_config(&config);
        vec![
            Self::Get(broker.clone()),
            Self::Lease(broker.pool("lease").await.unwrap()),
            Self::Deadpool(deadpool.build().unwrap()),
            Self::Bb8(
                bb8.build(Untimed(Client::open(url).unwrap()))
                    .await
                    .unwrap(),
            ),
            Self::Multiplexed(multiplexed.await.unwrap()),
        ]
    }

    async fn ask(&self) -> bool {
        match self {
            Self::Lease(pool) => get(&mut *pool.lease().await.unwrap()).await,
            Self::Get(broker) => {
                let mut reply = broker
                    .get("get", Request::new("GET").arg("key"))
                    .await
                    .unwrap();
                while let Some(item) = reply.next().await {
                    black_box(item.unwrap());
                }
            }
            Self::Deadpool(pool) => get(&mut pool.get().await.unwrap()).await,
            Self::Bb8(pool) => get(&mut *pool.get().await.unwrap()).await,
            Self::Multiplexed(connection) => get(&mut connection.clone()).await,
        }
        true
    }
}
