//! The fake's shared connections. Only `echo WORD` shares, and a word that begins with `alone` is
//! handed back. One that begins with `unfit` is not even sent.

use std::collections::VecDeque;
use std::task::{Context, Poll, ready};

use futures_util::FutureExt;
use tokio::time::{Instant, sleep_until};

use super::fake::{Call, Fake, Link};
use crate::adapter::{Answer, BoxFuture, Pipeline, Share, ShareContext, Sharing, WholeReply};
use crate::{BoxError, Error, ErrorKind, Request};

impl Share<Link> for Fake {
    fn sharing(&self) -> Sharing {
        self.books().sharing.unwrap()
    }

    fn may_share(&self, request: &Request, _: &ShareContext<'_>) -> bool {
        request.what().starts_with("echo ")
    }

    fn capacity(&self, _: &Link, request: &Request) -> usize {
        match request.what().starts_with("echo unfit") {
            true => 0,
            false => self.books().capacity.unwrap_or(usize::MAX),
        }
    }

    fn pipeline<'a>(&'a self, link: &'a mut Link) -> Box<dyn Pipeline + 'a> {
        assert!(!link.soiled, "a pipeline was given a dirty connection");
        Box::new(Pipelined {
            server: self,
            link,
            queued: VecDeque::new(),
            unwritten: 0,
            running: None,
            is_lost: false,
        })
    }
}

struct Pipelined<'a> {
    server: &'a Fake,
    link: &'a mut Link,
    /// Each word, and the earliest that its answer can come.
    queued: VecDeque<(String, Instant)>,
    unwritten: usize,
    /// The server runs one at a time.
    running: Option<BoxFuture<'a, Result<(), BoxError>>>,
    is_lost: bool,
}

impl Pipeline for Pipelined<'_> {
    fn send(&mut self, request: &Request) -> bool {
        let (word, mut books) = (&request.what()["echo ".len()..], self.server.books());
        if word.starts_with("unfit") {
            return false;
        }
        books.statements.push(request.what().to_owned());
        books.ran.push(word.to_owned());
        (self.queued).push_back((word.to_owned(), Instant::now() + books.round_trip));
        (self.unwritten, self.link.soiled) = (self.unwritten + 1, true);
        true
    }

    fn capacity(&self) -> usize {
        self.server.books().capacity.unwrap_or(usize::MAX)
    }

    fn poll_answer(&mut self, cx: &mut Context<'_>) -> Poll<Answer> {
        if self.unwritten > 0 {
            (self.server.books().writes).push(std::mem::take(&mut self.unwritten));
        }
        let (server, host, due) = (self.server, self.link.host.clone(), self.queued[0].1);
        let run = async move {
            if due > Instant::now() {
                sleep_until(due).await;
            }
            server.answer(Call::Request, &host, "").await
        };
        let outcome = match self.is_lost {
            true => Err(Error::new(ErrorKind::OutcomeUnknown, "the reply was lost").into()),
            false => ready!((self.running.get_or_insert_with(|| run.boxed())).poll_unpin(cx)),
        };
        let (word, _) = self.queued.pop_front().unwrap();
        (self.running, self.link.soiled) = (None, !self.queued.is_empty());
        let kind =
            (outcome.as_ref().err()).map(|error| error.downcast_ref::<Error>().unwrap().kind());
        self.is_lost = matches!(
            kind,
            Some(ErrorKind::Connection | ErrorKind::OutcomeUnknown)
        );
        let is_alone = word.starts_with("alone");
        if is_alone || kind.is_some_and(|kind| kind != ErrorKind::OutcomeUnknown) {
            let ran = &mut server.books().ran;
            ran.remove(ran.iter().rposition(|one| *one == word).unwrap());
        }
        Poll::Ready(match outcome {
            Err(error) => Answer::Failed(error),
            Ok(()) if is_alone => Answer::Alone,
            Ok(()) => Answer::Reply(WholeReply {
                items: vec![word.into_bytes().into()],
                ..WholeReply::default()
            }),
        })
    }
}
