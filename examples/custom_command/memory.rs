//! An adapter for queues, with the transactions that let a flow lose no message.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tollgate::adapter::{
    Address, BoxFuture, ConnectContext, Get, Model, Put, Queue, ReplyWriter, Transact,
};
use tollgate::{Adapter, BoxError, Item, Message, Request};

type Queues = HashMap<String, VecDeque<Message>>;
type Done<'a> = BoxFuture<'a, Result<(), BoxError>>;

/// Takes URLs such as `memory:shop`. Its clones share their queues.
#[derive(Clone, Default)]
pub struct Memory(Arc<Mutex<Queues>>);

impl Memory {
    fn queues(&self) -> MutexGuard<'_, Queues> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// It keeps each message that it has taken or been given, with its queue, until that is settled.
pub struct Session {
    memory: Memory,
    url: String,
    in_transaction: bool,
    taken: Vec<(String, Message)>,
    given: Vec<(String, Message)>,
}

impl Session {
    fn publish(&mut self) {
        let mut queues = self.memory.queues();
        for (queue, message) in self.given.drain(..) {
            queues.entry(queue).or_default().push_back(message);
        }
    }

    fn roll_back(&mut self) {
        let mut queues = self.memory.queues();
        for (queue, message) in self.taken.drain(..).rev() {
            queues.entry(queue).or_default().push_front(message);
        }
        self.given.clear();
        self.in_transaction = false;
    }
}

/// The broker closes a connection whose request or scope was dropped, since there is no `reset`.
impl Drop for Session {
    fn drop(&mut self) {
        self.roll_back();
    }
}

impl Adapter for Memory {
    const NAME: &'static str = "memory";
    const MODEL: Model = Model::Messages(Queue::Transactional);

    type Params = String;
    type Connection = Session;

    fn parse(&self, address: &Address<'_>) -> Result<String, BoxError> {
        Ok(address.url().to_owned())
    }

    async fn connect(&self, context: &ConnectContext<'_, String>) -> Result<Session, BoxError> {
        Ok(Session {
            memory: self.clone(),
            url: context.params().clone(),
            in_transaction: false,
            taken: Vec::new(),
            given: Vec::new(),
        })
    }

    async fn ping(&self, _: &mut Session) -> Result<(), BoxError> {
        Ok(())
    }

    fn as_get(&self) -> Option<&dyn Get<Session>> {
        Some(self)
    }

    fn as_put(&self) -> Option<&dyn Put<Session>> {
        Some(self)
    }

    fn as_transact(&self, _: &String) -> Option<&dyn Transact<Session>> {
        Some(self)
    }
}

/// To stay short, it does not wait for a first message.
impl Get<Session> for Memory {
    fn get<'a>(
        &'a self,
        session: &'a mut Session,
        request: &'a mut Request,
        reply: &'a ReplyWriter,
    ) -> Done<'a> {
        Box::pin(async {
            let queue = format!("{}/{}", session.url, request.what());
            let next = || self.queues().get_mut(&queue)?.pop_front();
            for message in std::iter::from_fn(next).take(request.batch_size()) {
                session.taken.push((queue.clone(), message.clone()));
                reply.send(message).await;
            }
            if !session.in_transaction {
                reply.drained().await;
                session.taken.clear();
            }
            Ok(())
        })
    }
}

impl Put<Session> for Memory {
    fn put<'a>(
        &'a self,
        session: &'a mut Session,
        request: &'a mut Request,
        _: &'a ReplyWriter,
    ) -> Done<'a> {
        Box::pin(async {
            let queue = format!("{}/{}", session.url, request.what());
            // Set aside first: if the body fails, nothing may be stored.
            let (mut body, mut messages) = (request.take_body(), Vec::new());
            while let Some(body) = &mut body
                && let Some(item) = body.next().await
            {
                let message = match item? {
                    Item::Message(message) => message,
                    Item::Record(record) => Message::new(record.to_json()?),
                    bytes => Message::new(bytes.into_bytes()?),
                };
                messages.push((queue.clone(), message));
            }
            session.given.extend(messages);
            if !session.in_transaction {
                session.publish();
            }
            Ok(())
        })
    }
}

impl Transact<Session> for Memory {
    fn begin<'a>(&'a self, session: &'a mut Session) -> Done<'a> {
        session.in_transaction = true;
        Box::pin(async { Ok(()) })
    }

    fn commit<'a>(&'a self, session: &'a mut Session) -> Done<'a> {
        session.publish();
        Box::pin(async { Ok(()) })
    }

    fn acknowledges(&self) -> bool {
        true
    }

    fn acknowledge<'a>(&'a self, session: &'a mut Session) -> Done<'a> {
        session.taken.clear();
        session.in_transaction = false;
        Box::pin(async { Ok(()) })
    }

    fn rollback<'a>(&'a self, session: &'a mut Session) -> Done<'a> {
        session.roll_back();
        Box::pin(async { Ok(()) })
    }
}
