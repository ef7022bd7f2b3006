//! The flags of `tollgate serve`.

use std::path::PathBuf;
use std::time::Duration;

use super::policy::AllowedHost;
use crate::config::Reader;
use crate::shell::usage;

#[derive(clap::Args, Debug)]
pub struct Options {
    /// Where the API and the console listen; port 0 picks a free one
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:7070")]
    pub listen: String,

    /// A host that the resources of users may lead to: a name, *.name, an address or a network,
    /// each with an optional :PORT; repeat for more [default: none]
    #[arg(long, value_name = "HOST", value_delimiter = ',')]
    pub allow_host: Vec<AllowedHost>,

    /// Serve HTTPS with this certificate chain, in PEM, and TLS on the PostgreSQL listener
    #[arg(long, value_name = "FILE", requires = "tls_key", value_parser = usage::file())]
    pub tls_cert: Option<PathBuf>,

    /// The certificate's key, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert", value_parser = usage::file())]
    pub tls_key: Option<PathBuf>,

    /// Serve /metrics to all who reach this address, and not beside the API
    #[arg(long, value_name = "HOST:PORT")]
    pub metrics_listen: Option<String>,

    /// Make /metrics need a token even on this machine, or at --metrics-listen
    #[arg(long)]
    pub metrics_token: bool,

    /// Let other machines read /metrics without a token
    #[arg(long, conflicts_with = "metrics_token")]
    pub metrics_public: bool,

    /// How long a client may stay silent, take over a request, or leave a reply unread
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = usage::time)]
    pub client_timeout: Duration,

    /// How long calls, scopes and flows get to end after SIGTERM
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = usage::time)]
    pub drain_timeout: Duration,

    /// The most memory that all SQLite databases and their statements take together
    #[arg(long, value_name = "MIB", default_value = "1536", value_parser = clap::value_parser!(u32).range(16..))]
    pub sqlite_mib: u32,

    /// The folder of the store, and of flows' checkpoints.
    #[arg(skip)]
    pub data: PathBuf,
    /// The settings file, which has the flows.
    #[arg(skip)]
    pub file: Option<PathBuf>,
    /// It knows the types.
    #[arg(skip)]
    pub reader: Reader,
}
