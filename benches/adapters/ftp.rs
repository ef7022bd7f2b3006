//! Beside suppaftp, which also asks for a file's facts and writes under a temporary name.

use std::hint::black_box;

use suppaftp::Mode;
use suppaftp::tokio::AsyncFtpStream;
use suppaftp::types::FileType;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tollgate::ftp::Ftp;
use tollgate::{Request, Resource};
use tollgate_test_support::ftp::FtpServer;

use crate::harness::{Bench, broker, drain};

pub async fn run(bench: &Bench<'_>) {
    let server = FtpServer::start(&[]);
    let broker = broker(Ftp::default(), Resource::new(server.url())).await;
    let mut bare = AsyncFtpStream::connect(("127.0.0.1", server.port()))
        .await
        .unwrap();
    bare.get_ref().await.set_nodelay(true).unwrap();
    bare.set_mode(Mode::ExtendedPassive);
    bare.login("app", "right-word").await.unwrap();
    bare.transfer_type(FileType::Binary).await.unwrap();

    for (size, contents) in [("1 KiB", vec![7u8; 1 << 10]), ("1 MiB", vec![7; 1 << 20])] {
        let bare_put = async || {
            let mut data = bare.put_with_stream("a.tmp").await.unwrap();
            data.write_all(&contents).await.unwrap();
            data.finish().await.unwrap();
            bare.rename("a.tmp", "a").await.unwrap();
        };
        let put = async || {
            drain(
                broker
                    .put("ftp", Request::new("a").body(contents.clone()))
                    .await,
            )
            .await;
        };
        bench.compare(&format!("put {size}"), bare_put, put).await;

        let bare_get = async || {
            black_box(bare.mlst(Some("a")).await.unwrap());
            let mut data = bare.retr_as_stream("a").await.unwrap();
            let mut bytes = Vec::with_capacity(contents.len());
            data.read_to_end(&mut bytes).await.unwrap();
            data.finish().await.unwrap();
            black_box(bytes);
        };
        let get = async || {
            drain(broker.get("ftp", "a").await).await;
        };
        bench.compare(&format!("get {size}"), bare_get, get).await;
    }
}
