//! What a get or put costs beside the same work with the bare driver on one held connection.
//! `docs/internals/benchmarks.md` has the method and the results.

#[path = "../common/mod.rs"]
mod common;
mod harness;
#[cfg(any(feature = "file", feature = "ftp", feature = "sftp"))]
mod large;

use harness::Bench;

/// One scenario for each resource type whose feature is on, in the module of that name.
macro_rules! scenarios {
    ($($name:literal $module:ident,)+) => {
        const SCENARIOS: &[&str] = &[$(#[cfg(feature = $name)] $name,)+];

        async fn run(options: &common::Options) {
            $(#[cfg(feature = $name)]
            if options.wants($name) {
                $module::run(&Bench::new($name, options)).await;
            })+
        }
    };
}

#[cfg(feature = "amqp")]
mod amqp;
#[cfg(feature = "file")]
mod file;
#[cfg(feature = "ftp")]
mod ftp;
#[cfg(feature = "http")]
mod http;
#[cfg(feature = "mysql")]
mod mysql;
#[cfg(feature = "postgres")]
mod postgres;
#[cfg(feature = "redis")]
mod redis;
#[cfg(feature = "sftp")]
mod sftp;
#[cfg(feature = "smtp")]
mod smtp;
#[cfg(feature = "sqlite")]
mod sqlite;
#[cfg(feature = "tcp")]
mod tcp;

scenarios! {
    "amqp" amqp,
    "file" file,
    "ftp" ftp,
    "http" http,
    "mysql" mysql,
    "postgres" postgres,
    "redis" redis,
    "sftp" sftp,
    "smtp" smtp,
    "sqlite" sqlite,
    "tcp" tcp,
}

// On one thread no wake-up of another pads the driver's time, which would flatter the ratio.
#[tokio::main(flavor = "current_thread")]
async fn main() {
    let options = common::Options::parse(SCENARIOS, 41);
    common::record_metrics();
    Bench::print_heading(&options);
    run(&options).await;
    #[cfg(any(feature = "file", feature = "ftp", feature = "sftp"))]
    large::run(&options).await;
}
