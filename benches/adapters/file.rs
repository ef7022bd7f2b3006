//! Beside `tokio::fs`. Its put too writes a temporary file and renames it, and neither side syncs,
//! since the disk's time would hide any difference.

use std::hint::black_box;

use tokio::fs;
use tollgate::file::File;
use tollgate::{Request, Resource};

use crate::harness::{Bench, broker, drain};

pub async fn run(bench: &Bench<'_>) {
    let folder = tempfile::tempdir().unwrap();
    let resource = Resource::new(format!("file:{}", folder.path().display()));
    let broker = broker(File::default(), resource.option("sync", "false")).await;
    let [path, temporary] = ["data", "data.tmp"].map(|name| folder.path().join(name));

    for (size, value) in [("100 B", vec![7u8; 100]), ("1 MiB", vec![7; 1 << 20])] {
        let bare_put = async || {
            fs::write(&temporary, &value).await.unwrap();
            fs::rename(&temporary, &path).await.unwrap();
        };
        let put = async || {
            let request = Request::new("data").body(value.clone());
            drain(broker.put("file", request).await).await;
        };
        bench.compare(&format!("put {size}"), bare_put, put).await;

        let bare_get = async || {
            black_box(fs::read(&path).await.unwrap());
        };
        let get = async || {
            drain(broker.get("file", Request::new("data")).await).await;
        };
        bench.compare(&format!("get {size}"), bare_get, get).await;
    }
}
