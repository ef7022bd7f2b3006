//! The command line: its arguments, its logging and its exit status.

mod failure;
#[allow(dead_code)]
pub mod json;
#[allow(dead_code)]
mod settings;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use tracing_subscriber::EnvFilter;

pub use self::failure::Failure;
pub use self::settings::Settings;

/// A connection broker: read from, write to, check and load-test databases and caches
#[derive(Parser)]
#[command(name = "tollgate", version, max_term_width = 100)]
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
    Load(Box<crate::load::Args>),
    /// Print the completion script for a shell
    Completions { shell: clap_complete::Shell },
}

pub fn main() -> ExitCode {
    let cli = Cli::parse();
    start_logging(cli.verbose);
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
        let _ = writeln!(io::stderr(), "error: {failure}");
        failure.exit_code()
    })
}

async fn run(cli: Cli) -> Result<ExitCode, Failure> {
    match cli.command {
        Command::Load(args) => crate::load::run(*args, &cli.settings).await,
        Command::Completions { shell } => {
            clap_complete::generate(shell, &mut Cli::command(), "tollgate", &mut io::stdout());
            Ok(ExitCode::SUCCESS)
        }
    }
}

fn start_logging(verbose: u8) {
    // Only our own events: a driver's debug log may show the statements' arguments.
    let filter = match verbose {
        0 => EnvFilter::builder().parse_lossy(std::env::var("RUST_LOG").unwrap_or("off".into())),
        1 => EnvFilter::new("warn,tollgate=debug"),
        _ => EnvFilter::new("warn,tollgate=trace"),
    };
    tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(io::stderr)
        .init();
}
