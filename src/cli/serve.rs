//! `tollgate serve`.

use std::path::PathBuf;
use std::time::Duration;

use secrecy::ExposeSecret;

use super::signals::{Signal, Signals};
use super::{Failure, Settings, note};
use crate::server::{Options, Server};

pub const EXAMPLES: &str = "\
The first admin token is TOLLGATE_ADMIN_TOKEN, or else is made and printed once.
SIGHUP reads the settings file again. SIGTERM or Ctrl-C drains, and a second one does not wait.

Examples:
  tollgate serve
  tollgate serve --listen 0.0.0.0:7070 --tls-cert cert.pem --tls-key key.pem
  tollgate serve --data /var/lib/tollgate --allow-host '*.db.internal:5432'";

fn usual_key_file() -> Result<PathBuf, Failure> {
    let configured = std::env::var_os("XDG_CONFIG_HOME")
        .map(PathBuf::from)
        .filter(|path| path.is_absolute());
    let folder = configured.or_else(|| Some(std::env::home_dir()?.join(".config")));
    let folder = folder
        .ok_or_else(|| Failure::usage("there is no home folder for the key; give --key-file"))?;
    Ok(folder.join("tollgate").join("key"))
}

pub async fn run(mut args: Options, settings: &Settings) -> Result<(), Failure> {
    let mut signals = Signals::new()?;
    crate::sqlite::limit_memory(u64::from(args.sqlite_mib) << 20)?;
    let key_file = args.key_file.take().map_or_else(usual_key_file, Ok)?;
    let has_tls = args.tls_cert.is_some();
    let scheme = if has_tls { "https://" } else { "http://" };
    (args.file, args.reader) = (settings.file().map(Into::into), settings.reader.clone());
    let (data, drain_timeout) = (args.data.clone(), args.drain_timeout);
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
    if !has_tls && !server.address().ip().is_loopback() {
        note("warning: without --tls-cert, tokens and data cross the network unencrypted");
    }
    if let Some(address) = server.metrics_address() {
        note(format_args!("metrics at {scheme}{address}/metrics"));
    }
    note(format_args!("listening on {scheme}{}", server.address()));

    loop {
        tokio::select! {
            signal = signals.next() => if signal == Signal::Stop { break },
            cause = server.stopped() => {
                server.drain(Duration::ZERO).await;
                return Err(Failure::failed(cause));
            }
        }
        let reload = server.reload();
        tokio::spawn(async {
            match reload.await {
                Ok(()) => note("reloaded the settings"),
                Err(error) => note(format_args!("error: reloading: {error}")),
            }
        });
    }
    note("draining");
    let second = async { while signals.next().await == Signal::Reload {} };
    tokio::select! {
        () = second => Err(Failure::interrupted()),
        cut = server.drain(drain_timeout) => match cut {
            0 => Ok(()),
            cut => Err(Failure::failed(format!("calls, scopes or flows that --drain-timeout cut short: {cut}"))),
        },
    }
}
