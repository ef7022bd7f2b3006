//! libpq's password file: lines of `host:port:database:user:password`.

use std::path::Path;

use tokio::fs;

use super::params::{DEFAULT_HOSTS, Host, Params};

const REMEDY: &str = "give it in the URL, or set `password_env` or `password_file`";

/// The password for `host`, or the end of a sentence that says why there is none.
pub(super) async fn password(params: &Params, host: &Host<'_>) -> Result<Vec<u8>, String> {
    let Some(path) = &params.passfile else {
        return Err(format!("there is none; {REMEDY}"));
    };
    let fault = |cause: &str| format!("{} {cause}; {REMEDY}", path.display());
    let text = read(path).await.map_err(fault)?;
    let name = match host.address {
        Some(address) if host.name.is_empty() => &address.to_string(),
        _ if DEFAULT_HOSTS.contains(&host.name) => "localhost",
        _ => host.name,
    };
    let user = params.user.clone().or_else(|| whoami::username().ok());
    let (user, port) = (user.unwrap_or_default(), host.port.to_string());
    let wanted = [name, &port, params.dbname.as_ref().unwrap_or(&user), &user];
    let found = find(&text, wanted).or_else(|| find(&text, [host.name, &port, wanted[2], &user]));
    (found.filter(|password| !password.is_empty())).ok_or_else(|| fault("has none for this login"))
}

async fn read(path: &Path) -> Result<Vec<u8>, &'static str> {
    let metadata = fs::metadata(path).await.map_err(|_| "is not there")?;
    if !metadata.is_file() {
        return Err("is not a plain file");
    }
    #[cfg(unix)]
    if std::os::unix::fs::MetadataExt::mode(&metadata) & 0o077 != 0 {
        return Err("is ignored, because others have access to it (chmod 600)");
    }
    fs::read(path).await.map_err(|_| "cannot be read")
}

/// The password of the first line that matches. The host's case does not count.
pub(super) fn find(text: &[u8], wanted: [&str; 4]) -> Option<Vec<u8>> {
    let lines = text.split(|byte| *byte == b'\n');
    lines
        .filter(|line| !line.starts_with(b"#"))
        .find_map(|line| {
            let mut rest = Some(line.strip_suffix(b"\r").unwrap_or(line));
            for (nth, wanted) in wanted.map(str::as_bytes).into_iter().enumerate() {
                let (is_any, value);
                (is_any, (value, rest)) = (rest?.starts_with(b"*:"), field(rest?));
                if !(is_any || value == wanted || (nth == 0 && value.eq_ignore_ascii_case(wanted)))
                {
                    return None;
                }
            }
            Some(field(rest?).0)
        })
}

/// The first field without its escapes, and what follows its colon if it has one.
fn field(mut line: &[u8]) -> (Vec<u8>, Option<&[u8]>) {
    let mut value = Vec::new();
    loop {
        line = match line {
            [] => return (value, None),
            [b':', rest @ ..] => return (value, Some(rest)),
            [b'\\', byte, rest @ ..] | [byte, rest @ ..] => {
                value.push(*byte);
                rest
            }
        }
    }
}

#[test]
fn the_first_line_that_matches_gives_the_password() {
    let text = b"#*:*:*:*:comment\n\\*:*:*:*:star\ndb:1:shop:app\nDB:1:shop:app:a\\:b\\\\c:d\r\n\
        \\:\\:1:*:*:app:six\n*:2:*:*:ends\\\n*:*:*:app: last \r\n";
    for (wanted, password) in [
        (["db", "1", "shop", "app"], Some("a:b\\c")),
        (["::1", "1", "shop", "app"], Some("six")),
        (["db", "2", "shop", "ann"], Some("ends\\")),
        (["db", "1", "Shop", "app"], Some(" last ")),
        (["db", "1", "shop", "ann"], None),
    ] {
        assert_eq!(find(text, wanted), password.map(Vec::from), "{wanted:?}");
    }
}
