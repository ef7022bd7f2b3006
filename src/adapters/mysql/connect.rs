//! Opening a connection.

use std::net::IpAddr;
use std::sync::Mutex;
use std::time::Duration;

use mysql_async::{ClientIdentity, Conn, DriverError, OptsBuilder, SslOpts};
use tokio::sync::OnceCell;
use tokio::time::Instant;

use super::failure::LARGEST_PACKET;
use super::params::{Encryption, Endpoint, Params};
use super::{Connection, failure, guard, session};
use crate::Result;
use crate::adapter::ConnectContext;
use crate::adapters::demotion::Demotion;
use crate::adapters::tls::{Tls, Verify, provider};
use crate::adapters::{lock, site};

/// What a pool has found out about its server.
#[derive(Default)]
struct Known {
    /// When it last turned out to offer no TLS. The driver finds that out only by giving up a
    /// handshake, which the server logs and counts against the client's host.
    unencrypted: Mutex<Option<(Endpoint, Instant)>>,
    /// The size of the statement cache that it last had room for.
    cache_size: Mutex<Option<usize>>,
}

const UNENCRYPTED_FOR: Duration = Duration::from_secs(600);

/// The driver's cache is sized before the connect, and does not give way to the server's limit
/// when the holder of a lease fills it. So a first connection whose cache would take more than half
/// of that limit is replaced.
pub(super) async fn connect(context: &ConnectContext<'_, Params>) -> Result<Connection> {
    let (wanted, known) = (context.params().statement_cache, context.factory::<Known>());
    let size = lock(&known.cache_size).unwrap_or(wanted);
    let connection = start(context, size).await?;
    let fitting = wanted.min(connection.server.max_statements / 2).max(1);
    *lock(&known.cache_size) = Some(fitting);
    if size <= fitting {
        return Ok(connection);
    }
    session::close(connection).await;
    start(context, fitting).await
}

async fn start(context: &ConnectContext<'_, Params>, statement_cache: usize) -> Result<Connection> {
    let (params, demotion) = (context.params(), Demotion::new(context));
    let password = context.password().or(params.password.as_deref());
    let plain = options(params, password).stmt_cache_size(statement_cache);
    // A URL that asks for no check has accepted whoever answers.
    let is_guarded = matches!(&params.endpoint, Endpoint::Tcp(server) if !is_local(server))
        && password.is_some()
        && params.tls.verify != Verify::None
        && params.encryption != Encryption::Never;
    #[cfg(feature = "sqlx-mysql")]
    if params.hosts_sqlx {
        let (conn, mut relay) = Box::pin(super::relay::connect(params, plain, is_guarded)).await?;
        relay.counter = context.transaction_counter();
        let mut connection = Connection::new(conn, demotion, context.reset()).await?;
        connection.relay = Some(relay);
        return Ok(connection);
    }
    Connection::new(
        open(context, plain, is_guarded).await?,
        demotion,
        context.reset(),
    )
    .await
}

async fn open(
    context: &ConnectContext<'_, Params>,
    plain: OptsBuilder,
    is_guarded: bool,
) -> Result<Conn> {
    let params = context.params();
    let failed = |error| failure::of_connect(params, error);
    let unencrypted = &context.factory::<Known>().unencrypted;
    if params.encryption == Encryption::Never {
        return Conn::new(plain).await.map_err(failed);
    }
    let holds = |(of, at): &(_, Instant)| params.endpoint == *of && at.elapsed() < UNENCRYPTED_FOR;
    if !lock(unencrypted).as_ref().is_some_and(holds) {
        match Conn::new(plain.clone().ssl_opts(tls_options(params).await?)).await {
            Err(mysql_async::Error::Driver(DriverError::NoClientSslFlagFromServer))
                if params.encryption == Encryption::IfOffered =>
            {
                *lock(unencrypted) = Some((params.endpoint.clone(), Instant::now()));
            }
            opened => return opened.map_err(failed),
        }
    }
    let opened = match &params.endpoint {
        Endpoint::Tcp(server) if is_guarded => {
            let opened = Box::pin(guard::connect(server, plain)).await;
            opened.and_then(|opened| opened.map_err(failed))
        }
        _ => Conn::new(plain).await.map_err(failed),
    };
    // It may have come to offer TLS, or to insist on it.
    opened.inspect_err(|_| *lock(unencrypted) = None)
}

fn is_local(server: &site::Endpoint) -> bool {
    let address = (server.tunnel.map(|tunnel| tunnel.ip())).or(server.host.parse().ok());
    address.map_or(server.host == "localhost", |ip: IpAddr| ip.is_loopback())
}

/// No handler for `LOCAL INFILE` is given, so a server can read no file of the client's.
fn options(params: &Params, password: Option<&str>) -> OptsBuilder {
    let options = OptsBuilder::default()
        .user(Some(&params.user))
        .pass(password)
        .db_name(params.database.as_ref())
        .prefer_socket(false)
        .tcp_nodelay(true)
        .client_found_rows(true)
        .enable_cleartext_plugin(params.cleartext_plugin)
        // With these two, the driver spends no round trip on asking for them.
        .max_allowed_packet(Some(LARGEST_PACKET))
        .wait_timeout(Some(0));
    match &params.endpoint {
        Endpoint::Tcp(server) => options
            .ip_or_hostname(&server.host)
            .resolved_ips(server.tunnel.map(|tunnel| [tunnel.ip()]))
            .tcp_port(server.tunnel.map_or(server.port, |tunnel| tunnel.port())),
        Endpoint::Socket(path) => options.socket(Some(path)),
    }
}

async fn tls_options(params: &Params) -> Result<SslOpts> {
    // The driver takes no provider. It would install this one itself, or panic if another is
    // compiled in too.
    if rustls::crypto::CryptoProvider::get_default().is_none() {
        let _ = provider().install_default();
    }
    let tls = &params.tls;
    if tls.ca_file.is_some() || tls.identity.is_some() {
        // The driver reads the files again, but its errors name none of them.
        let verify = tls.ca_file.as_ref().map_or(Verify::None, |_| tls.verify);
        let files = Tls {
            verify,
            ..tls.clone()
        };
        files.client_config().await?;
    }
    let roots: Vec<_> = match (tls.verify, &tls.ca_file) {
        (Verify::None, _) => Vec::new(),
        (_, Some(path)) => vec![path.clone().into()],
        (_, None) => (system_roots().await.iter())
            .map(|root| root.as_slice().into())
            .collect(),
    };
    let identity = (tls.identity.clone())
        .map(|files| ClientIdentity::new(files.certificate.into(), files.key.into()));
    Ok(SslOpts::default()
        // The driver fails without any root, even if the server turns out to offer no TLS.
        .with_disable_built_in_roots(!roots.is_empty())
        .with_root_certs(roots)
        .with_danger_accept_invalid_certs(tls.verify == Verify::None)
        .with_danger_tls_hostname_override(params.server_name.clone())
        .with_client_identity(identity))
}

/// Those that rustls can read, since the driver fails at the first that it cannot.
async fn system_roots() -> &'static [Vec<u8>] {
    static ROOTS: OnceCell<Vec<Vec<u8>>> = OnceCell::const_new();
    let load = || {
        let found = rustls_native_certs::load_native_certs().certs.into_iter();
        let usable = found.filter(|root| rustls::RootCertStore::empty().add(root.clone()).is_ok());
        usable.map(|root| root.to_vec()).collect()
    };
    let load = async || tokio::task::spawn_blocking(load).await.unwrap_or_default();
    ROOTS.get_or_init(load).await
}
