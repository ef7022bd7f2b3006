//! The arguments that make a request.

use crate::Request;

/// What `get` and `put` both take.
#[derive(clap::Args, Debug)]
pub struct Call {
    /// A resource's name from the settings, or a URL
    pub target: String,

    /// In the target's own language: a query, a table, a command, a path, a queue (see below)
    pub what: String,

    /// An argument, always sent as data; repeat for more
    #[arg(long, value_name = "V", allow_hyphen_values = true)]
    arg: Vec<String>,

    /// Metadata, such as a header of a mail, a message or an HTTP request; repeat for more
    #[arg(long, value_name = "K=V", value_parser = pair)]
    meta: Vec<(String, String)>,
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    let pair = text.split_once('=').filter(|(name, _)| !name.is_empty());
    let (name, value) = pair.ok_or("write it as NAME=VALUE")?;
    Ok((name.to_owned(), value.to_owned()))
}

impl Call {
    pub fn request(&self) -> Request {
        let request = Request::new(self.what.clone()).args(&self.arg);
        (self.meta.iter()).fold(request, |request, (name, value)| request.meta(name, value))
    }

    /// As a server's API takes it in a body.
    pub fn json(&self) -> serde_json::Value {
        let meta = std::collections::BTreeMap::from_iter(self.meta.iter().cloned());
        serde_json::json!({"what": self.what, "args": self.arg, "meta": meta})
    }

    /// As a server's API takes it in a query.
    pub fn query(&self) -> impl Iterator<Item = (&str, String)> {
        let meta = self
            .meta
            .iter()
            .map(|(name, value)| ("meta", format!("{name}={value}")));
        let args = self.arg.iter().map(|arg| ("arg", arg.clone()));
        [("what", self.what.clone())]
            .into_iter()
            .chain(args)
            .chain(meta)
    }
}
