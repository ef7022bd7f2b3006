//! `tollgate serve`.

use std::time::Duration;

use secrecy::ExposeSecret;

use super::signals::{Signal, Signals};
use super::{Failure, Settings, note};
use crate::server::{Options, Server};

pub const EXAMPLES: &str = "\
The first admin token is TOLLGATE_ADMIN_TOKEN, or else is made and printed once.
SIGHUP reads the settings file and the certificate again. SIGUSR2 starts the command anew, and drains
once that listens. SIGTERM or Ctrl-C drains, and a second one does not wait.

Examples:
  tollgate serve
  tollgate serve --listen 0.0.0.0:7070 --tls-cert cert.pem --tls-key key.pem
  tollgate serve --data /var/lib/tollgate --allow-host '*.db.internal:5432'";

/// What a service manager is told, if one has started the process.
enum News {
    Ready,
    /// The process with this id takes over.
    Successor(u32),
    Stopping,
}

fn tell_systemd(news: News) {
    #[cfg(unix)]
    if let Err(error) = sd_notify::notify(&[match news {
        News::Ready => sd_notify::NotifyState::Ready,
        News::Successor(id) => sd_notify::NotifyState::MainPid(id),
        News::Stopping => sd_notify::NotifyState::Stopping,
    }]) {
        note(format_args!("warning: cannot tell systemd: {error}"));
    }
}

pub async fn run(mut args: Options, settings: &Settings) -> Result<(), Failure> {
    let mut signals = Signals::new()?;
    crate::sqlite::limit_memory(u64::from(args.sqlite_mib) << 20)?;
    let key_file = settings.key_file()?;
    let has_tls = args.tls_cert.is_some();
    let scheme = if has_tls { "https://" } else { "http://" };
    (args.file, args.reader) = (settings.file().map(Into::into), settings.reader.clone());
    args.data.clone_from(&settings.data);
    let (data, drain_timeout) = (&settings.data, args.drain_timeout);
    let (server, first_token) = Server::start(args, &key_file).await?;
    // The recorder is new, and gets the lines that were dropped without it.
    tollgate_actors::log::count_dropped(0);

    note(format_args!(
        "store: {}, with its key in {}; back up both, apart",
        data.display(),
        key_file.display()
    ));
    if let Some(token) = first_token {
        note(format_args!(
            "admin token, shown only this once: {}",
            token.expose_secret()
        ));
    }
    if let (Ok(key), Ok(data)) = (key_file.canonicalize(), data.canonicalize())
        && key.starts_with(data)
    {
        note("warning: the key is in the store's folder, so a copy of that gives the secrets away");
    }
    let mut addresses = server
        .listener_address()
        .into_iter()
        .chain([server.address()]);
    if !has_tls && addresses.any(|address| !address.ip().is_loopback()) {
        note("warning: without --tls-cert, tokens and data cross the network unencrypted");
    }
    if let Some(address) = server.metrics_address() {
        note(format_args!("metrics at {scheme}{address}/metrics"));
    }
    if let Some(address) = server.listener_address() {
        note(format_args!("PostgreSQL clients at {address}"));
    }
    note(format_args!("listening on {scheme}{}", server.address()));
    tell_systemd(News::Ready);

    let news = loop {
        let signal = tokio::select! {
            signal = signals.next() => signal,
            cause = server.stopped() => {
                server.drain(Duration::ZERO).await;
                return Err(Failure::failed(cause));
            }
        };
        match signal {
            Signal::Stop => break News::Stopping,
            Signal::Upgrade => match upgrade(&server, &mut signals).await {
                None => break News::Stopping,
                Some(Ok(id)) => {
                    note(format_args!("process {id} has taken over"));
                    break News::Successor(id);
                }
                Some(Err(error)) => note(format_args!("error: upgrading: {error}")),
            },
            Signal::Reload => {
                let reload = server.reload();
                tokio::spawn(async {
                    match reload.await {
                        Ok(()) => note("reloaded the settings"),
                        Err(error) => note(format_args!("error: reloading: {error}")),
                    }
                });
            }
        }
    };
    tell_systemd(news);
    note("draining");
    tokio::select! {
        () = signals.stop() => Err(Failure::interrupted()),
        cut = server.drain(drain_timeout) => match cut {
            0 => Ok(()),
            cut => Err(Failure::failed(format!("calls, scopes or flows that --drain-timeout cut short: {cut}"))),
        },
    }
}

/// `None` if the server is told to stop meanwhile.
async fn upgrade(server: &Server, signals: &mut Signals) -> Option<crate::Result<u32>> {
    note("upgrading");
    tokio::select! {
        outcome = server.upgrade() => Some(outcome),
        () = signals.stop() => None,
    }
}
