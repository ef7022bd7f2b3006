//! The `tollgate` command: its arguments and its exit status.

// These panic when a write fails, and wait for a reader.
#![deny(clippy::print_stdout, clippy::print_stderr)]

mod cli;
mod load;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use self::cli::{
    Failure, Logging, Settings, catalog, check, get, put, remote, run, schema, serve, types,
    unless_closed, usage,
};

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
    command: Command,

    #[command(flatten)]
    settings: Settings,

    /// Log to stderr; repeat for more. Without it, RUST_LOG decides
    #[arg(short, long, global = true, action = clap::ArgAction::Count, display_order = 101)]
    verbose: u8,
}

#[derive(Subcommand)]
enum Command {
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

    /// Keep named resources, and share their pools over HTTP, with a console and /metrics
    #[command(after_help = serve::EXAMPLES)]
    Serve(serve::Args),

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

fn main() -> ExitCode {
    let cli = Cli::try_parse().unwrap_or_else(|error| usage::without_secrets(error).exit());
    let is_server = matches!(cli.command, Command::Serve(_));
    let usual = if is_server { "tollgate=info" } else { "off" };
    let _logging = match Logging::start(cli.verbose, usual) {
        Ok(logging) => logging,
        Err(error) => {
            let _ = writeln!(io::stderr(), "error: cannot start: {error}");
            return ExitCode::FAILURE;
        }
    };
    let outcome = match tokio::runtime::Runtime::new() {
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

async fn run(cli: Cli) -> Result<ExitCode, Failure> {
    // Each connection and each client takes a file, and many systems begin with 1,024.
    let _ = rlimit::increase_nofile_limit(65_536);
    match cli.command {
        Command::Load(args) => return load::run(*args, &cli.settings).await,
        Command::Get(args) => get::run(args, &cli.settings).await?,
        Command::Put(args) => put::run(args, &cli.settings).await?,
        Command::Check(args) => return check::run(args, &cli.settings).await,
        Command::Serve(args) => serve::run(args, &cli.settings).await?,
        Command::Resource(args) => args.run(remote::resource::run).await?,
        Command::Token(args) => args.run(remote::access::run).await?,
        Command::Run(args) => return run::run(args, &cli.settings).await,
        Command::Catalog(args) => catalog::run(args, &cli.settings).await?,
        Command::Schema(args) => return schema::run(args, &cli.settings).await,
        Command::Types(args) => types::run(args).await?,
        Command::Completions { shell } => print_completions(shell)?,
    }
    Ok(ExitCode::SUCCESS)
}

fn print_completions(shell: clap_complete::Shell) -> Result<(), Failure> {
    // Not straight to stdout: the generator panics when a write fails.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "tollgate", &mut script);
    (io::stdout().write_all(&script)).or_else(unless_closed)
}
