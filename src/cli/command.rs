//! The `tollgate` command: its arguments and its exit status.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use super::{catalog, check, get, proxy, put, remote, run, schema, serve, types};
use crate::config::Reader;
use crate::shell::{Failure, LogFormat, Logging, Settings, unless_closed, usage};
use crate::{Adapter, load, server};

const STATUSES: &str = "Exit status: 0 done, 1 the work failed, 2 bad usage or settings.";

const COMPLETION_EXAMPLES: &str = "\
Examples:
  source <(tollgate completions bash)
  tollgate completions fish > ~/.config/fish/completions/tollgate.fish";

/// A connection broker: read from, write to, check and load-test PostgreSQL, MySQL, SQLite, Redis,
/// AMQP, local files, FTP, SFTP, SMTP, HTTP and TCP
#[derive(Parser)]
#[command(name = "tollgate", version, max_term_width = 100, after_help = STATUSES)]
struct Cli {
    #[command(subcommand)]
    command: Action,

    #[command(flatten)]
    settings: Settings,

    /// Log to stderr; repeat for more. Without it, RUST_LOG decides
    #[arg(short, long, global = true, action = clap::ArgAction::Count, display_order = 101)]
    verbose: u8,

    /// How to write all that goes to stderr
    #[arg(
        long,
        global = true,
        value_name = "FORMAT",
        display_order = 101,
        ignore_case = true
    )]
    #[arg(env = "TOLLGATE_LOG_FORMAT", default_value = "text")]
    log_format: LogFormat,
}

#[derive(Subcommand)]
enum Action {
    /// Load-test connection reuse
    Load(Box<load::Args>),

    /// Read from a target: records as JSON Lines or a table, bytes as they are
    #[command(after_help = get::EXAMPLES)]
    Get(get::Args),

    /// Write to a target: run a statement or command, or send the records or bytes of a file
    #[command(after_help = put::EXAMPLES)]
    Put(put::Args),

    /// Validate the settings, then connect, ping and report each server's version and transactions
    #[command(after_help = check::EXAMPLES)]
    Check(check::Args),

    /// Pool one PostgreSQL database for clients in any language
    #[command(after_help = proxy::EXAMPLES)]
    Proxy(proxy::Args),

    /// Keep named resources, and share their pools over HTTP, with a console and /metrics
    #[command(after_help = serve::EXAMPLES)]
    Serve(server::Options),

    /// Manage and use the resources of a running server
    #[command(after_help = remote::resource::EXAMPLES)]
    Resource(remote::Remote<remote::resource::Command>),

    /// Manage the tokens of a running server, and read its audit log
    #[command(after_help = remote::access::EXAMPLES)]
    Token(remote::Remote<remote::access::Command>),

    /// Run the flows of the settings file
    #[command(after_help = run::EXAMPLES)]
    Run(run::Args),

    /// List what a target offers, such as its tables or folders, with the status of each
    #[command(after_help = catalog::EXAMPLES)]
    Catalog(catalog::Args),

    /// Print the structure of a target's items, as JSON Schema
    #[command(after_help = schema::EXAMPLES)]
    Schema(schema::Args),

    /// Describe the resource types: their URLs, settings, operations and supported versions
    #[command(after_help = types::EXAMPLES)]
    Types(types::Args),

    /// Print the completion script for a shell
    #[command(after_help = COMPLETION_EXAMPLES)]
    Completions { shell: clap_complete::Shell },
}

/// The whole command: its subcommands, its server and its load tester.
///
/// ```no_run
/// # use tollgate::tcp::Tcp as Mine;
/// fn main() -> std::process::ExitCode {
///     tollgate::cli::Command::new().adapter(Mine::default()).run()
/// }
/// ```
#[derive(Debug, Default)]
#[must_use]
pub struct Command {
    reader: Reader,
}

impl Command {
    /// The command with the built-in types.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a type to every subcommand, in place of one with the same name. A subcommand may start
    /// several brokers, and each gets a clone.
    pub fn adapter<A: Adapter + Clone>(mut self, adapter: A) -> Self {
        self.reader = self.reader.with_adapter(adapter);
        self
    }

    /// Does what the process's arguments say. It starts a Tokio runtime and takes over stderr, the
    /// panic hook and the signals, so call it once, as the last thing in a plain `main`.
    pub fn run(self) -> ExitCode {
        let mut cli = Cli::try_parse().unwrap_or_else(|error| usage::without_secrets(error).exit());
        cli.settings.reader = self.reader;
        let is_server = matches!(cli.command, Action::Serve(_) | Action::Proxy(_));
        let usual = if is_server { "tollgate=info" } else { "off" };
        let _logging = match Logging::start(cli.verbose, usual, cli.log_format) {
            Ok(logging) => logging,
            Err(error) => {
                let _ = writeln!(io::stderr(), "error: cannot start: {error}");
                return ExitCode::FAILURE;
            }
        };
        let mut runtime = tokio::runtime::Builder::new_multi_thread();
        if let Action::Proxy(args) = &cli.command {
            runtime.worker_threads(args.threads());
        }
        let outcome = match runtime.enable_all().build() {
            Ok(runtime) => {
                let outcome = runtime.block_on(run(cli));
                // Dropping it would wait for a thread that is blocked on stdin or stdout.
                runtime.shutdown_background();
                outcome
            }
            Err(error) => Err(Failure::failed(format!("cannot start: {error}"))),
        };
        outcome.unwrap_or_else(|failure| {
            failure.report();
            failure.status().into()
        })
    }
}

async fn run(cli: Cli) -> Result<ExitCode, Failure> {
    // Each connection and each client takes a file, and many systems begin with 1,024.
    let _ = rlimit::increase_nofile_limit(65_536);
    match cli.command {
        Action::Load(args) => return load::run(*args, &cli.settings).await,
        Action::Get(args) => get::run(args, &cli.settings).await?,
        Action::Put(args) => put::run(args, &cli.settings).await?,
        Action::Check(args) => return check::run(args, &cli.settings).await,
        Action::Proxy(args) => proxy::run(args, &cli.settings).await?,
        Action::Serve(args) => serve::run(args, &cli.settings).await?,
        Action::Resource(args) => {
            let mut stdout = super::pipe::Unfinished::mark_stdout();
            args.run(remote::resource::run).await?;
            stdout.finish();
        }
        Action::Token(args) => args.run(remote::access::run).await?,
        Action::Run(args) => return run::run(args, &cli.settings).await,
        Action::Catalog(args) => catalog::run(args, &cli.settings).await?,
        Action::Schema(args) => return schema::run(args, &cli.settings).await,
        Action::Types(args) => types::run(args, &cli.settings).await?,
        Action::Completions { shell } => print_completions(shell)?,
    }
    Ok(ExitCode::SUCCESS)
}

fn print_completions(shell: clap_complete::Shell) -> Result<(), Failure> {
    // Not straight to stdout: the generator panics when a write fails.
    let mut script = Vec::new();
    let program = PathBuf::from(std::env::args_os().next().unwrap_or_default());
    let name = program.file_stem().and_then(|name| name.to_str());
    clap_complete::generate(
        shell,
        &mut Cli::command(),
        name.unwrap_or("tollgate"),
        &mut script,
    );
    (io::stdout().write_all(&script)).or_else(unless_closed)
}
