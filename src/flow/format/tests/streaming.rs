use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use futures_util::{FutureExt, StreamExt, stream};
use tokio::sync::oneshot;

use super::Format;
use crate::{Error, ErrorKind};

#[tokio::test]
async fn a_stream_that_fails_gives_its_error_and_not_the_row_that_it_cut() {
    let whole = format!("a\n{}", "1234\n".repeat(5000));
    let error = Error::new(ErrorKind::Connection, "gone");
    let body = stream::iter([Ok(format!("{whole}12").into_bytes()), Err(error)]);
    let (mut rows, mut count) = (Format::csv().read(body), 0);
    let error = loop {
        match rows.next().await {
            Ok(batch) => count += batch.unwrap().len(),
            Err(error) => break error,
        }
    };
    assert_eq!((count, error.kind()), (5000, ErrorKind::Connection));
    assert_eq!(rows.next().await.unwrap_err().to_string(), "gone");
}

#[tokio::test]
async fn a_wait_that_is_given_up_loses_no_row() {
    let body = stream::repeat(b"{}\n".to_vec()).take(100).map(Ok);
    let (mut rows, mut lines) = (Format::json_lines().read(body), Vec::new());
    loop {
        match rows.next().now_or_never().map(Result::unwrap) {
            Some(Some(batch)) => lines.extend(batch.into_iter().map(|row| row.unwrap().line)),
            Some(None) => break,
            None => tokio::task::yield_now().await,
        }
    }
    assert_eq!(lines, Vec::from_iter(1..=100));
    assert!(rows.next().await.unwrap().is_none());
}

#[tokio::test]
async fn an_endless_stream_is_read_a_little_ahead_and_dropped_with_its_rows() {
    let (held, dropped) = oneshot::channel::<()>();
    let taken = Arc::new(AtomicUsize::new(0));
    let counter = taken.clone();
    let body = stream::repeat_with(move || {
        let _held = &held;
        counter.fetch_add(1, Ordering::Relaxed);
        Ok(b"{}\n".to_vec())
    });
    let mut rows = Format::json_lines().read(body);
    for _ in 0..50 {
        assert_eq!(rows.next().await.unwrap().unwrap().len(), 1);
    }
    drop(rows);
    dropped.await.unwrap_err();
    assert!(taken.load(Ordering::Relaxed) <= 54);
}
