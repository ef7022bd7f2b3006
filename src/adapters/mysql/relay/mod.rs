//! With `sqlx = true`, a task holds the server's socket, and lets sqlx take turns on it with the
//! driver. sqlx cannot reset a session, and the driver takes no stream of ours.
//!
//! Each holder gets a new sqlx connection, so nothing that one has left unread can reach another.

mod login;
mod packet;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::try_join;
use sqlx::Connection as _;
use sqlx::SqlSafeStr;
use sqlx::mysql::{MySqlConnectOptions, MySqlConnection, MySqlSslMode, MySqlTransactionManager};
use sqlx_core::transaction::TransactionManager;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, BufStream};
use tokio::net::UnixStream;
use tokio::sync::{Mutex, OwnedMutexGuard, mpsc};
use tokio::task::JoinSet;
use tokio::task::coop::unconstrained;

pub(super) use self::login::connect;
use self::packet::{Awaited, OK, Packet, QUIT};
use super::failure::DEADLOCK;
use super::transact::Scope;
use super::{Connection, guard};
use crate::adapter::TransactionCounter;
use crate::adapters::bad_setting;
use crate::adapters::local_socket::LocalSocket;
use crate::{BoxError, Error, ErrorKind, Result};

/// How long a reset waits for the end of what sqlx has left running.
const GRACE: Duration = Duration::from_millis(250);

trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}

impl<S: AsyncRead + AsyncWrite + Send + Unpin> Duplex for S {}

type Stream = Box<dyn Duplex>;

/// The code and words of the last error that the last guest has met, which the driver cannot know.
type LastError = Option<(u16, String)>;

/// A guest's socket, with the session's lock and what counts its transactions.
type Visit = (UnixStream, OwnedMutexGuard<LastError>, TransactionCounter);

pub(super) struct Relay {
    guests: mpsc::UnboundedSender<Visit>,
    /// Held from a guest's arrival until it has left and all its commands are answered.
    session: Arc<Mutex<LastError>>,
    guest: Option<MySqlConnection>,
    pub(super) is_encrypted: bool,
    pub(super) counter: TransactionCounter,
    _task: JoinSet<io::Result<()>>,
}

impl Relay {
    fn start(
        (driver, server): (BufStream<Stream>, BufStream<Stream>),
        greeting: Packet,
        is_encrypted: bool,
        is_guarded: bool,
    ) -> Self {
        let ((guests, visits), mut task) = (mpsc::unbounded_channel(), JoinSet::new());
        task.spawn(forward(driver, server, visits, greeting, is_guarded));
        Self {
            guests,
            session: Default::default(),
            guest: None,
            is_encrypted,
            counter: TransactionCounter::default(),
            _task: task,
        }
    }

    pub(super) fn has_ended(&self) -> bool {
        self.guests.is_closed()
    }

    pub(super) fn has_guest(&self) -> bool {
        self.session.try_lock().is_err()
    }

    pub(super) async fn last_error(&self) -> LastError {
        self.session.lock().await.clone()
    }

    pub(super) async fn let_guest_finish(&mut self) -> bool {
        self.guest = None;
        tokio::time::timeout(GRACE, self.session.lock())
            .await
            .is_ok()
    }
}

/// Lasts until the driver or the server closes.
async fn forward(
    mut driver: BufStream<Stream>,
    mut server: BufStream<Stream>,
    mut visits: mpsc::UnboundedReceiver<Visit>,
    greeting: Packet,
    is_guarded: bool,
) -> io::Result<()> {
    let mut continues = false;
    loop {
        tokio::select! {
            biased;
            ready = driver.fill_buf() => {
                ready?;
                let packet = Packet::read(&mut driver).await?;
                if is_guarded && !continues && packet.number != 0 && packet.body == [guard::KEY_REQUEST] {
                    return Ok(());
                }
                continues = packet.goes_on();
                packet.send(&mut server).await?;
            }
            bytes = server.fill_buf() => {
                let length = match bytes? {
                    [] => return Ok(()),
                    bytes => driver.write(bytes).await?,
                };
                server.consume(length);
                driver.flush().await?;
            }
            Some(visit) = visits.recv() => serve(visit, &mut server, &greeting).await?,
        }
    }
}

/// Only the server's errors count. Whatever a guest has sent is answered in full, read or not.
///
/// A deadlock rolls the whole transaction back, and what came next would commit by itself. So each
/// statement gets that error again, until a rollback.
async fn serve(
    (guest, mut last_error, counter): Visit,
    server: &mut BufStream<Stream>,
    greeting: &Packet,
) -> io::Result<()> {
    let mut guest = BufStream::new(guest);
    *last_error = None;
    let welcome = async {
        greeting.send(&mut guest).await?;
        let number = Packet::read(&mut guest).await?.number + 1;
        let body = vec![OK, 0, 0, 2, 0, 0, 0];
        Packet { number, body }.send(&mut guest).await
    };
    let mut is_listening = welcome.await.is_ok();
    let (mut in_transaction, mut deadlock) = (false, None::<Packet>);
    let mut has_failed = false;
    loop {
        let mut command = Vec::<Packet>::new();
        while command.last().is_none_or(Packet::goes_on) {
            match Packet::read(&mut guest).await {
                Ok(packet) if packet.body != [QUIT] || !command.is_empty() => command.push(packet),
                _ => return Ok(()),
            }
        }
        deadlock.take_if(|_| command[0].is_rollback());
        if let Some(error) = deadlock.as_mut().filter(|_| command[0].executes()) {
            error.number = command.len() as u8;
            is_listening = is_listening && error.send(&mut guest).await.is_ok();
            continue;
        }
        for packet in &command {
            packet.write(server).await?;
        }
        server.flush().await?;
        let (mut awaited, mut continues) = (Awaited::for_command(command[0].body.first()), false);
        // A transaction that commits has got over its errors.
        has_failed &= !command[0].is_commit();
        while awaited != Awaited::Nothing || continues {
            if server.fill_buf().now_or_never().is_none() {
                is_listening = is_listening && guest.flush().await.is_ok();
            }
            let packet = Packet::read(server).await?;
            if !std::mem::replace(&mut continues, packet.goes_on()) {
                has_failed |= packet.error().is_some();
                *last_error = packet.error().or(last_error.take());
                if in_transaction && matches!(packet.error(), Some((DEADLOCK, _))) {
                    let body = packet.body.clone();
                    deadlock = Some(Packet { body, ..packet });
                }
                let next = awaited.after(&packet, &mut in_transaction);
                awaited = next.ok_or(io::ErrorKind::InvalidData)?;
            }
            is_listening = is_listening && packet.write(&mut guest).await.is_ok();
        }
        if !in_transaction && (has_failed || command[0].executes()) {
            counter.add(std::mem::take(&mut has_failed));
        }
        is_listening = is_listening && guest.flush().await.is_ok();
    }
}

fn failed(cause: impl Into<BoxError>) -> Error {
    Error::from_source(ErrorKind::Connection, cause)
}

impl Connection {
    /// Until [`dismiss_sqlx`](Self::dismiss_sqlx), only [`sqlx`](Self::sqlx) can make requests.
    pub(crate) async fn admit_sqlx(&mut self) -> Result<()> {
        self.check_scope().await?;
        if self.has_unread_result() || self.conn.is_disconnected() {
            self.refresh().await?;
        }
        let Some(relay) = &self.relay else {
            return Err(bad_setting(
                "for sqlx, a MySQL resource needs the setting `sqlx = true`",
            ));
        };
        let (lock, guests, counter) = (
            relay.session.clone().lock_owned().await,
            relay.guests.clone(),
            relay.counter.clone(),
        );
        (self.used, self.changed, self.had_guest) = (true, true, true);
        self.doubt_settings();
        let socket = LocalSocket::bind(LocalSocket::new_name()).map_err(failed)?;
        let mut options = MySqlConnectOptions::new()
            .socket(&socket.path)
            .set_names(false)
            .ssl_mode(MySqlSslMode::Disabled);
        if self.pinned.is_none() {
            // `on_connect` has chosen one.
            options = options.timezone(None);
        }
        let arrive = async {
            let _ = guests.send((socket.accept().await?, lock, counter));
            Ok(())
        };
        let both = try_join(MySqlConnection::connect_with(&options), arrive).await;
        let mut guest = both.map_err(failed)?.0;
        if self.scope != Scope::None {
            // With this, a transaction that it begins is a savepoint, and cannot commit the scope's.
            let nothing = Some("DO 0".into_sql_str());
            MySqlTransactionManager::begin(&mut guest, nothing)
                .await
                .map_err(failed)?;
        }
        self.relay.as_mut().map(|relay| relay.guest.insert(guest));
        Ok(())
    }

    pub(crate) fn sqlx(&self) -> &MySqlConnection {
        let guest = self.relay.as_ref().and_then(|relay| relay.guest.as_ref());
        guest.expect("it has been admitted")
    }

    pub(crate) fn sqlx_mut(&mut self) -> &mut MySqlConnection {
        let guest = self.relay.as_mut().and_then(|relay| relay.guest.as_mut());
        guest.expect("it has been admitted")
    }

    pub(crate) fn dismiss_sqlx(&mut self) {
        if let Some(mut guest) = self.relay.as_mut().and_then(|relay| relay.guest.take()) {
            // A transaction that was dropped has only queued its rollback.
            let _ = unconstrained(guest.flush()).now_or_never();
        }
    }
}
