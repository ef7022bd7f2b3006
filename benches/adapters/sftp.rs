//! Beside `russh-sftp`'s client, on a lease that is held throughout. Its put too writes a temporary
//! file and renames it, though to a new name each time, since that client cannot rename over a file.

use std::hint::black_box;

use tokio::io::AsyncWriteExt;
use tollgate::sftp::Sftp;
use tollgate::{Request, Resource};
use tollgate_test_support::sftp::SftpServer;

use crate::harness::{Bench, broker, drain};

pub async fn run(bench: &Bench<'_>) {
    let server = SftpServer::start();
    let broker = broker(Sftp::default(), Resource::new(server.url(server.port()))).await;
    let pool = broker.pool::<Sftp>("sftp").await.unwrap();
    let mut lease = pool.lease().await.unwrap();
    let root = lease.root().to_owned();
    let bare = lease.client().await.unwrap();

    for (size, value) in [("100 B", vec![7u8; 100]), ("1 MiB", vec![7; 1 << 20])] {
        let empty = async |_| {
            for entry in std::fs::read_dir(server.root()).unwrap() {
                std::fs::remove_file(entry.unwrap().path()).unwrap();
            }
        };
        let (mut bare_names, mut names) = (0u64.., 0u64..);
        let bare_put = async || {
            let temporary = format!("{root}/temporary");
            let mut file = bare.create(&temporary).await.unwrap();
            file.write_all(&value).await.unwrap();
            file.shutdown().await.unwrap();
            let name = format!("{root}/{}", bare_names.next().unwrap());
            bare.rename(temporary, name).await.unwrap();
        };
        let put = async || {
            let request = Request::new(names.next().unwrap().to_string()).body(value.clone());
            drain(broker.put("sftp", request).await).await;
        };
        (bench.compare_prepared(&format!("put {size}"), empty, bare_put, put)).await;

        std::fs::write(server.root().join("data"), &value).unwrap();
        let bare_get = async || {
            black_box(bare.read(format!("{root}/data")).await.unwrap());
        };
        let get = async || {
            drain(broker.get("sftp", Request::new("data")).await).await;
        };
        bench.compare(&format!("get {size}"), bare_get, get).await;
    }
}
