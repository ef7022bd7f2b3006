//! `tollgate token`.

use serde_json::json;

use super::Client;
use crate::Value;
use crate::cli::{Failure, note, output::print_all};

pub const EXAMPLES: &str = "\
Examples:
  tollgate token create ann --label 'billing service' --expires-in 90d
  tollgate token list
  tollgate token revoke 2
  tollgate token audit";

#[derive(clap::Subcommand, Debug)]
pub enum Command {
    /// List the tokens that are valid
    List,
    /// Create a token and print it, this once
    Create {
        user: String,
        /// Make it an admin's
        #[arg(long)]
        admin: bool,
        /// What it is for
        #[arg(long, default_value = "")]
        label: String,
        /// Have it expire after this long, such as 12h or 90d [default: never]
        #[arg(long, value_name = "TIME")]
        expires_in: Option<String>,
    },
    /// Revoke a token, by the id that `list` gives
    Revoke { id: i64 },
    /// Show who changed what, the newest first
    Audit {
        /// How many lines, up to 1000
        #[arg(long, default_value = "100")]
        limit: u32,
        /// Only the lines before the one with this id
        #[arg(long, value_name = "ID")]
        before: Option<i64>,
    },
}

pub async fn run(command: Command, client: Client<'_>) -> Result<(), Failure> {
    match command {
        Command::List => print_all(client.list("v1/tokens", "tokens").await?).await,
        Command::Create {
            user,
            admin,
            label,
            expires_in,
        } => {
            let mut body =
                json!({"user": user, "role": if admin { "admin" } else { "user" }, "label": label});
            if let Some(time) = expires_in {
                body["expires_in"] = time.into();
            }
            let created = client.json("POST", "v1/tokens", Some(body)).await?;
            let token = created.get("token").and_then(Value::as_str);
            print_all([format!("{}\n", token.unwrap_or_default()).into_bytes()]).await
        }
        Command::Revoke { id } => {
            let path = format!("v1/tokens/{id}");
            client.call("DELETE", &path, None).await?;
            note(format_args!("token {id} is revoked"));
            Ok(())
        }
        Command::Audit { limit, before } => {
            let before = before.unwrap_or(i64::MAX);
            let path = format!("v1/audit?limit={limit}&before={before}");
            print_all(client.list(&path, "changes").await?).await
        }
    }
}
