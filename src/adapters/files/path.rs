//! Paths under a root.

use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::time::SystemTime;

use crate::Result;
use crate::adapters::text::bad_request;

const LONGEST_PATH: usize = 4096;
const LONGEST_NAME: usize = 255;

/// A temporary name is 16 hexadecimal digits between these.
const TEMPORARY: (&str, &str) = (".tollgate-", ".tmp");

/// Names joined by `/`, none of them empty, `.` or `..`. The root has none.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct FilePath(String);

impl FilePath {
    pub(super) fn parse(text: &str) -> Result<Self> {
        if text.len() > LONGEST_PATH {
            let message = format!("the path is longer than {LONGEST_PATH} bytes");
            return Err(bad_request(message));
        }
        let names = text.split('/').filter(|name| !matches!(*name, "" | "."));
        let cause = if text.starts_with('/') {
            "is absolute; write it from the resource's root, which is `.`"
        } else if text.split(['/', '\\']).any(|name| name == "..") {
            // A server on Windows takes `\` for `/`.
            "has `..` in it, and no path may leave the resource's root"
        } else if text.contains('\0') {
            "has a NUL in it"
        } else if names.clone().any(|name| is_temporary(name.as_bytes())) {
            "has the name of a put's temporary file"
        } else {
            return Ok(Self(names.collect::<Vec<_>>().join("/")));
        };
        let path = Self(text.into());
        Err(bad_request(format!("the path {path} {cause}")))
    }

    /// Empty for the root.
    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }

    pub(crate) fn is_root(&self) -> bool {
        self.0.is_empty()
    }

    /// The folder that it is in. The root is its own.
    pub(crate) fn parent(&self) -> Self {
        Self(self.0.rsplit_once('/').unwrap_or_default().0.to_owned())
    }

    pub(crate) fn name(&self) -> &str {
        self.0.rsplit('/').next().unwrap_or_default()
    }

    pub(crate) fn join(&self, name: &str) -> Self {
        match self.is_root() {
            true => Self(name.to_owned()),
            false => Self(format!("{}/{name}", self.0)),
        }
    }

    /// A new name beside this one. It does not contain this one, which may be as long as any.
    pub(super) fn temporary(&self) -> Self {
        let (start, end) = TEMPORARY;
        (self.parent()).join(&format!("{start}{:016x}{end}", random()))
    }

    /// A new name beside this one, with the time before its extension.
    pub(crate) fn stamped(&self) -> Self {
        self.stamped_within(LONGEST_NAME)
    }

    pub(super) fn stamped_within(&self, longest: usize) -> Self {
        let now = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
        let (now, mark) = (now.replace(['-', ':'], ""), random() as u32);
        self.marked(&format!(".{now}-{mark:08x}"), longest)
    }

    /// The name beside this one that only a file with this digest gets.
    pub(super) fn for_digest(&self, digest: u128) -> Self {
        self.marked(&format!(".{:016x}", digest as u64), LONGEST_NAME)
    }

    /// This name with `mark` before its extension, shortened to `longest` bytes.
    pub(super) fn marked(&self, mark: &str, longest: usize) -> Self {
        let name = self.name();
        let dot = (name.rfind('.')).filter(|dot| *dot > 0 && name.len() - dot <= 16);
        let (stem, extension) = name.split_at(dot.unwrap_or(name.len()));
        let stem = &stem[..stem.floor_char_boundary(longest - mark.len() - extension.len())];
        self.parent().join(&format!("{stem}{mark}{extension}"))
    }

    /// Whether it is the folder of the files that are [kept aside](super::aside), or one of them.
    #[cfg(feature = "file")]
    pub(crate) fn is_aside(&self) -> bool {
        self.name() == super::aside::FOLDER || self.parent().name() == super::aside::FOLDER
    }
}

/// For messages: in quotes, and with nothing in it that a terminal would obey.
impl fmt::Display for FilePath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.is_root() { "`." } else { "`" })?;
        for letter in self.0.chars() {
            match letter.is_control() {
                true => write!(f, "{}", letter.escape_default())?,
                false => write!(f, "{letter}")?,
            }
        }
        f.write_str("`")
    }
}

pub(super) fn is_temporary(name: &[u8]) -> bool {
    (name.strip_prefix(TEMPORARY.0.as_bytes()))
        .and_then(|rest| rest.strip_suffix(TEMPORARY.1.as_bytes()))
        .is_some_and(|digits| digits.len() == 16 && digits.iter().all(u8::is_ascii_hexdigit))
}

/// Seeded by the system, so that processes which share a folder draw different numbers.
pub(super) fn random() -> u64 {
    RandomState::new().hash_one(())
}
