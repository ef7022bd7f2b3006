//! The `tollgate` command.

mod cli;
mod load;

use std::process::ExitCode;

fn main() -> ExitCode {
    cli::main()
}
