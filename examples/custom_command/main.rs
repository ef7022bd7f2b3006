//! The `tollgate` command with one more type: queues in the memory of this process.
//!
//! ```text
//! cargo run --example custom_command -- load memory:shop jobs --consume
//! ```

mod memory;
#[cfg(test)]
mod tests;

use std::process::ExitCode;

use tollgate::cli::Command;

fn main() -> ExitCode {
    #[cfg(test)]
    tests::take_over();
    Command::new().adapter(memory::Memory::default()).run()
}
