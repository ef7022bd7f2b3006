//! `tollgate serve`.

use std::path::PathBuf;
use std::time::Duration;

use crate::server::{AllowedHost, Options, Server};
use secrecy::ExposeSecret;

use super::signals::{Signal, Signals};
use super::{Failure, Settings, note, usage};

pub const EXAMPLES: &str = "\
The first admin token is TOLLGATE_ADMIN_TOKEN, or else is made and printed once.
SIGHUP reads the settings file again. SIGTERM or Ctrl-C drains, and a second one does not wait.

Examples:
  tollgate serve
  tollgate serve --listen 0.0.0.0:7070 --tls-cert cert.pem --tls-key key.pem
  tollgate serve --data /var/lib/tollgate --allow-host '*.db.internal:5432'";

#[derive(clap::Args, Debug)]
pub struct Args {
    /// Where the API and the console listen; port 0 picks a free one
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:7070")]
    listen: String,

    /// The folder of the store, and of flows' checkpoints
    #[arg(long, value_name = "DIR", default_value = usage::DATA_FOLDER, value_parser = usage::file())]
    data: PathBuf,

    /// The key that the store is encrypted with, made at the first start; keep it out of DIR
    /// [default: ~/.config/tollgate/key]
    #[arg(long, value_name = "FILE", env = "TOLLGATE_KEY_FILE", value_parser = usage::file())]
    key_file: Option<PathBuf>,

    /// A host that the resources of users may lead to: a name, *.name, an address or a network,
    /// each with an optional :PORT; repeat for more [default: none]
    #[arg(long, value_name = "HOST", value_delimiter = ',')]
    allow_host: Vec<AllowedHost>,

    /// Serve HTTPS with this certificate chain, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_key", value_parser = usage::file())]
    tls_cert: Option<PathBuf>,

    /// The certificate's key, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert", value_parser = usage::file())]
    tls_key: Option<PathBuf>,

    /// Serve /metrics at this address, and not beside the API
    #[arg(long, value_name = "HOST:PORT")]
    metrics_listen: Option<String>,

    /// Make /metrics need a token
    #[arg(long)]
    metrics_token: bool,

    /// How long a client may stay silent, take over a request, or leave a reply unread
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = time)]
    client_timeout: Duration,

    /// How long calls, scopes and flows get to end after SIGTERM
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = time)]
    drain_timeout: Duration,

    /// The most memory that all SQLite databases and their statements take together
    #[arg(long, value_name = "MIB", default_value = "1536", value_parser = clap::value_parser!(u32).range(16..))]
    sqlite_mib: u32,
}

fn time(text: &str) -> Result<Duration, &'static str> {
    let allowed = Duration::from_millis(1)..=Duration::from_secs(86_400);
    let time = humantime::parse_duration(&text.to_lowercase()).ok();
    (time.filter(|time| allowed.contains(time))).ok_or("it takes 1ms to 24h, with its unit")
}

fn usual_key_file() -> Result<PathBuf, Failure> {
    let configured = std::env::var_os("XDG_CONFIG_HOME")
        .map(PathBuf::from)
        .filter(|path| path.is_absolute());
    let folder = configured.or_else(|| Some(std::env::home_dir()?.join(".config")));
    let folder = folder
        .ok_or_else(|| Failure::usage("there is no home folder for the key; give --key-file"))?;
    Ok(folder.join("tollgate").join("key"))
}

pub async fn run(args: Args, settings: &Settings) -> Result<(), Failure> {
    let mut signals = Signals::new()?;
    crate::sqlite::limit_memory(u64::from(args.sqlite_mib) << 20)?;
    let key_file = args.key_file.map_or_else(usual_key_file, Ok)?;
    let has_tls = args.tls_cert.is_some();
    let scheme = if has_tls { "https://" } else { "http://" };
    let admin_token = std::env::var_os("TOLLGATE_ADMIN_TOKEN").filter(|token| !token.is_empty());
    let options = Options {
        settings: settings.file().map(Into::into),
        reader: settings.reader.clone(),
        data: args.data.clone(),
        listen: args.listen,
        metrics_listen: args.metrics_listen,
        metrics_token: args.metrics_token,
        tls: args.tls_cert.zip(args.tls_key),
        allowed_hosts: args.allow_host,
        client_timeout: args.client_timeout,
        admin_token: admin_token.map(|token| token.to_string_lossy().into_owned().into()),
    };
    let (server, first_token) = Server::start(options, &key_file).await?;
    // The recorder is new, and gets the lines that were dropped without it.
    tollgate_actors::log::count_dropped(0);

    note(format_args!(
        "store: {}, with its key in {}; back up both, apart",
        args.data.display(),
        key_file.display()
    ));
    if let Some(token) = first_token {
        note(format_args!(
            "admin token, shown only this once: {}",
            token.expose_secret()
        ));
    }
    if let (Ok(key), Ok(data)) = (key_file.canonicalize(), args.data.canonicalize())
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
        cut = server.drain(args.drain_timeout) => match cut {
            0 => Ok(()),
            cut => Err(Failure::failed(format!("calls, scopes or flows that --drain-timeout cut short: {cut}"))),
        },
    }
}
