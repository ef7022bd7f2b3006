//! `tollgate proxy`.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::signals::{Signal, Signals};
use super::{Failure, Settings, note, target, usage};
use crate::adapter::{BoxFuture, Url};
use crate::config::listener::{self, LARGEST_MESSAGE_MIB};
use crate::listen::{
    Accounts, Admission, Database, Listener, Refusal, Salt, Site, Terms, Tls, Verifier,
};
use crate::postgres::Postgres;
use crate::postgres::relay::Login;
use crate::registry::store::key::random;
use crate::sockets::{Identity, bind};
use crate::{Adapter, Broker, Error, Pool, Resource};

pub const EXAMPLES: &str = "\
Clients sign in with the URL's user and password, to its database. The password may also come from
PGPASSWORD or ~/.pgpass. A settings file is not needed; its [defaults], [budgets], [fleet] and [listener]
apply, and flags outrank it. SIGHUP reads the certificate again. SIGTERM or Ctrl-C lets transactions
end, and a second one does not wait.

Examples:
  tollgate proxy postgres://app:secret@db.internal/shop --max 20
  psql postgres://app:secret@127.0.0.1:6432/shop";

/// The pool's name, in errors and metrics.
const POOL: &str = "proxy";

#[derive(clap::Args, Debug)]
pub struct Args {
    /// The PostgreSQL server
    url: String,

    /// Where clients connect; port 0 picks a free one [default: 127.0.0.1:6432]
    #[arg(long, value_name = "HOST:PORT")]
    listen: Option<String>,

    /// The most connections to the server [default: 10]
    #[arg(long, value_name = "N")]
    max: Option<usize>,

    /// How long a client waits for one of them [default: 30s]
    #[arg(long, value_name = "TIME", value_parser = usage::time)]
    wait_timeout: Option<Duration>,

    /// For how long a client keeps one
    #[arg(
        long,
        value_name = "MODE",
        default_value = "transaction",
        ignore_case = true
    )]
    pool_mode: PoolMode,

    /// The URL of a replica, for clients that set tollgate.read_only; repeat for more
    #[arg(long, value_name = "URL")]
    replica: Vec<String>,

    /// The most clients [default: 20000]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    max_clients: Option<u32>,

    /// The largest message that a client may send [default: 64]
    #[arg(long, value_name = "MIB", value_parser = clap::value_parser!(u16).range(1..=LARGEST_MESSAGE_MIB as i64))]
    max_message_mib: Option<u16>,

    /// How long a client may take to sign in [default: 10s]
    #[arg(long, value_name = "TIME", value_parser = usage::time)]
    login_timeout: Option<Duration>,

    /// How long a client may keep its transaction waiting, or "off" [default: 5m]
    #[arg(long, value_name = "TIME", value_parser = time_or_off)]
    idle_transaction_timeout: Option<TimeOrOff>,

    /// Offer TLS with this certificate chain, in PEM, and require it of other machines
    #[arg(long, value_name = "FILE", requires = "tls_key", value_parser = usage::file())]
    tls_cert: Option<PathBuf>,

    /// The certificate's key, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert", value_parser = usage::file())]
    tls_key: Option<PathBuf>,

    /// How many threads pass messages on [default: half of the processor's cores]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    threads: Option<u16>,

    /// Serve /metrics and /stats to all who reach this address
    #[arg(long, value_name = "HOST:PORT")]
    metrics_listen: Option<String>,

    /// How long transactions get to end after SIGTERM
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = usage::time)]
    drain_timeout: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
enum PoolMode {
    Transaction,
    Session,
}

type TimeOrOff = Option<Duration>;

fn time_or_off(text: &str) -> Result<TimeOrOff, String> {
    let time = (!text.eq_ignore_ascii_case("off")).then(|| usage::time(text));
    time.transpose()
        .map_err(|cause| format!("{cause}, or \"off\""))
}

impl Args {
    /// Threads that mostly wake each other cost a server on the same machine more than they gain.
    pub fn threads(&self) -> usize {
        let cores = || std::thread::available_parallelism().map_or(1, usize::from);
        self.threads
            .map_or_else(|| cores().div_ceil(2), usize::from)
    }

    fn tls(&self) -> crate::Result<Option<Tls>> {
        Ok(
            Identity::read(self.tls_cert.as_deref(), self.tls_key.as_deref())?
                .as_ref()
                .map(Tls::from),
        )
    }

    fn listener(&self, mut listener: listener::Listener) -> listener::Listener {
        let limits = &mut listener.limits;
        limits.max_clients = self
            .max_clients
            .map_or(limits.max_clients, |most| most as usize);
        limits.max_message_mib = self
            .max_message_mib
            .map_or(limits.max_message_mib, usize::from);
        limits.login_timeout = self.login_timeout.unwrap_or(limits.login_timeout);
        limits.idle_transaction_timeout = self
            .idle_transaction_timeout
            .unwrap_or(limits.idle_transaction_timeout);
        listener.listen = self.listen.clone().unwrap_or(listener.listen);
        listener
    }

    fn resource(&self) -> Resource {
        let resource = self
            .replica
            .iter()
            .fold(Resource::new(&self.url), Resource::replica);
        let resource = self.max.into_iter().fold(resource, Resource::max);
        self.wait_timeout
            .into_iter()
            .fold(resource, Resource::wait_timeout)
    }
}

/// The one user, with the one database.
struct OneLogin {
    user: String,
    salt: Salt,
    verifier: Verifier,
    name: String,
    database: Arc<OnePool>,
}

struct OnePool(Pool<Postgres>, PoolMode);

impl OneLogin {
    async fn of(args: &Args, broker: &Broker) -> Result<Self, Failure> {
        let wrong_type =
            |_| Failure::usage("the listener speaks only PostgreSQL, so give a URL of that type");
        let pool = broker.pool::<Postgres>(POOL).await.map_err(wrong_type)?;
        let login = Login::of(&Url::parse(&args.url, &broker.url_syntaxes())?).await?;
        let password = login
            .password
            .ok()
            .filter(|password| !password.is_empty())
            .ok_or_else(|| {
                Failure::usage(format!(
                    "clients sign in with the URL's password, and it has none; write it as in \
                 {}://USER:PASSWORD@HOST/DATABASE, or set PGPASSWORD",
                    Postgres::SCHEMES[0]
                ))
            })?;
        let salt = random().map_err(Failure::failed)?;
        Ok(Self {
            user: login.user,
            verifier: Verifier::new(&password, &salt),
            salt,
            name: login.database,
            database: Arc::new(OnePool(pool, args.pool_mode)),
        })
    }
}

impl Accounts for OneLogin {
    fn salt(&self, _: &str) -> Salt {
        self.salt
    }

    fn verifiers(&self, user: &str) -> Vec<(i64, Verifier)> {
        Vec::from_iter((user == self.user).then_some((0, self.verifier)))
    }

    fn open<'a>(
        &'a self,
        _: &'a str,
        _: i64,
        name: &'a str,
    ) -> BoxFuture<'a, Result<Arc<dyn Database>, Refusal>> {
        Box::pin(async move {
            if name == self.name {
                return Ok(self.database.clone() as _);
            }
            Err(Refusal::no_database(name)
                .with_detail(format!("The listener serves only \"{}\".", self.name)))
        })
    }
}

impl Database for OnePool {
    fn pool(&self) -> &Pool<Postgres> {
        &self.0
    }

    fn terms(&self) -> Result<Terms, Refusal> {
        Ok(Terms {
            keeps_connections: self.1 == PoolMode::Session,
            allows_high_priority: true,
            ..Terms::default()
        })
    }

    fn admit(&self) -> BoxFuture<'_, Result<Admission, Refusal>> {
        Box::pin(std::future::ready(Ok(Admission::default())))
    }

    fn explain(&self, error: &Error) -> String {
        error.reason().to_owned()
    }
}

pub async fn run(args: Args, settings: &Settings) -> Result<(), Failure> {
    let mut signals = Signals::new()?;
    if !args.url.contains([':', '=']) {
        return Err(Failure::usage(
            "give the server's URL; `tollgate serve` offers named resources",
        ));
    }
    let config = settings.read_to_stay()?;
    let listener = args.listener(config.listener().cloned().unwrap_or_default());
    let (tls, socket) = (args.tls()?, bind(&listener.listen).await?);
    let broker = config
        .base_builder()
        .resource(POOL, args.resource())
        .start()
        .await?;
    let serving = async {
        let accounts = OneLogin::of(&args, &broker).await?;
        // A server that is down may come up, but a wrong password stays wrong.
        match broker.ready(POOL).await {
            Err(error)
                if matches!(
                    error.kind(),
                    crate::ErrorKind::Authentication | crate::ErrorKind::Settings
                ) =>
            {
                return Err(error.into());
            }
            Err(error) => note(format_args!("warning: {error}")),
            Ok(()) => {}
        }
        if let Some(address) = &args.metrics_listen {
            let metrics = crate::prometheus::serve(address).stats(&broker).await?;
            note(format_args!(
                "metrics at http://{}/metrics",
                metrics.address()
            ));
        }
        let site = Site {
            limits: listener.limits,
            tls,
        };
        serve(
            &args,
            Listener::start(socket, site, accounts)?,
            &mut signals,
        )
        .await
    };
    let outcome = serving.await;
    target::close(&broker).await;
    outcome
}

async fn serve(args: &Args, listener: Listener, signals: &mut Signals) -> Result<(), Failure> {
    if args.tls_cert.is_none() && !listener.address.ip().is_loopback() {
        note(
            "warning: without --tls-cert, queries and their results cross the network unencrypted",
        );
    }
    note(format_args!("listening on {}", listener.address));
    loop {
        match signals.next().await {
            Signal::Stop => break,
            Signal::Reload => match args.tls() {
                Ok(tls) => listener.control.change(|site| site.tls = tls),
                Err(error) => note(format_args!("error: reloading: {error}")),
            },
            Signal::Upgrade => note("error: only `tollgate serve` can be upgraded while it runs"),
        }
    }
    note("draining");
    tokio::select! {
        () = signals.stop() => Err(Failure::interrupted()),
        cut = listener.drain(Instant::now() + args.drain_timeout) => match cut {
            0 => Ok(()),
            cut => Err(Failure::failed(format!("transactions that --drain-timeout cut short: {cut}"))),
        },
    }
}
