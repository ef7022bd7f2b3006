//! A message's headers and envelope, from a put's recipients and metadata.

use std::collections::BTreeMap;
use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine};
use lettre::Address;
use mail_builder::MessageBuilder;
use mail_builder::headers::HeaderType;
use mail_builder::headers::address::Address as Addressee;
use mail_builder::headers::message_id::generate_message_id_header;
use mail_builder::headers::raw::Raw;
use mail_builder::headers::text::Text;

use super::mailbox::{self, Envelope, Mailbox};
use crate::Result;
use crate::adapters::text::{bad_request, printable};

/// The most bytes in the recipients and the headers together.
const LARGEST: usize = 256 * 1024;

const ADDRESSES: &[&str] = &["from", "sender", "reply-to", "return-path", "cc", "bcc"];

/// The other keys without a hyphen. Any further one is more likely a slip, such as `bbc`, than a
/// header that should go out for all to read.
const WORDS: &[&str] = &[
    "subject",
    "text",
    "attachment",
    "date",
    "references",
    "keywords",
    "comments",
    "organization",
    "importance",
    "priority",
    "precedence",
    "sensitivity",
    "expires",
];

/// Values by their key in lower case, each with the name as it was written.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(super) struct Fields(BTreeMap<String, (String, String)>);

impl Fields {
    pub(super) fn extend(&mut self, outranking: Self) {
        self.0.extend(outranking.0);
    }

    pub(super) fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(|(_, value)| value.as_str())
    }

    /// An empty value is none, so that a put can drop a default.
    pub(super) fn take(&mut self, key: &str) -> Option<String> {
        self.0
            .remove(key)
            .map(|(_, value)| value)
            .filter(|value| !value.is_empty())
    }

    fn mailboxes(&mut self, key: &str) -> Result<Vec<Mailbox>> {
        mailbox::list(key, &self.take(key).unwrap_or_default())
    }
}

/// Shows no value, since a header may carry a provider's token.
impl fmt::Debug for Fields {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}

/// Checks names and values, so that none can end its header or stand for one that is ours to write.
pub(super) fn fields(
    pairs: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>,
) -> Result<Fields> {
    let mut fields = Fields::default();
    for (name, value) in pairs {
        let (name, value) = (name.as_ref(), value.as_ref());
        let mut key = name.to_ascii_lowercase();
        if ["reply_to", "return_path", "content_type", "message_id"].contains(&&*key) {
            key = key.replace('_', "-");
        }
        check(&key, value)?;
        let value = if key == "text" { value } else { value.trim() };
        if fields
            .0
            .insert(key, (name.to_owned(), value.to_owned()))
            .is_some()
        {
            return Err(bad_request(format!("`{name}` is given twice")));
        }
    }
    Ok(fields)
}

fn check(key: &str, value: &str) -> Result<()> {
    let is_token = key
        .bytes()
        .all(|byte| byte.is_ascii_graphic() && byte != b':');
    let known = || ADDRESSES.iter().chain(WORDS);
    let fault = match key {
        "text" => return Ok(()),
        "to" => "is not metadata: the recipients are what the put names".to_owned(),
        "mime-version" | "content-transfer-encoding" | "content-disposition" => {
            "follows from the body, and cannot be set".to_owned()
        }
        _ if !is_token => "is not the name of a header".to_owned(),
        _ if !key.contains('-') && !known().any(|word| *word == key) => {
            let likeness = known().map(|word| (strsim::damerau_levenshtein(key, word), word));
            match likeness.min() {
                Some((..=2, nearest)) => format!("is no known header; did you mean `{nearest}`?"),
                _ => "is no known header; one of your own has a hyphen, as in `X-Order`".to_owned(),
            }
        }
        _ if value.len() > LARGEST => "is larger than 256 KiB".to_owned(),
        _ if value.contains(|c: char| c.is_control() && c != '\t') => {
            "holds a line break or another control character".to_owned()
        }
        _ if ADDRESSES.contains(&key) => match mailbox::list(key, value)?.len() {
            2.. if matches!(key, "from" | "sender" | "return-path") => {
                "must be one address".to_owned()
            }
            _ => return Ok(()),
        },
        _ => return Ok(()),
    };
    Err(bad_request(format!("`{}` {fault}", printable(key))))
}

/// A message that lacks only its content.
pub(super) struct Heading {
    pub(super) envelope: Envelope,
    pub(super) message: MessageBuilder<'static>,
    /// In angle brackets.
    pub(super) id: String,
}

impl Heading {
    pub(super) fn new(to: &str, mut fields: Fields) -> Result<Self> {
        let sizes = fields
            .0
            .values()
            .map(|(name, value)| name.len() + value.len());
        if to.len() + sizes.sum::<usize>() > LARGEST {
            return Err(bad_request(
                "the recipients and headers are larger than 256 KiB",
            ));
        }
        let (from, to) = (fields.mailboxes("from")?, mailbox::list("to", to)?);
        let (cc, bcc) = (fields.mailboxes("cc")?, fields.mailboxes("bcc")?);
        let Some(author) = from.first().map(|one| &one.address) else {
            return Err(bad_request(
                "the message has no sender; give `from` as metadata or as a setting",
            ));
        };
        let bounces = fields
            .mailboxes("return-path")?
            .pop()
            .map(|one| one.address);
        let recipients = to
            .iter()
            .chain(&cc)
            .chain(&bcc)
            .map(|one| one.address.clone());
        let mut envelope = Envelope::new(bounces.or(Some(author.clone())), recipients.collect())?;
        let id = message_id(fields.take("message-id"), author)?;

        let mut message = MessageBuilder::new().header("Message-ID", Raw::new(id.clone()));
        if to.is_empty() {
            message = message.header("To", Raw::new("undisclosed-recipients:;"));
        }
        let (sender, reply_to) = (fields.mailboxes("sender")?, fields.mailboxes("reply-to")?);
        let shown = [
            ("From", from),
            ("Sender", sender),
            ("To", to),
            ("Cc", cc),
            ("Reply-To", reply_to),
        ];
        for (name, list) in shown.into_iter().filter(|(_, list)| !list.is_empty()) {
            envelope.is_international |= list
                .iter()
                .any(|one| mailbox::is_international(&one.address));
            let list = list
                .into_iter()
                .map(|one| Addressee::new_address(one.name, one.address.to_string()));
            message = message.header(name, Addressee::new_list(list.collect()));
        }
        if let Some(subject) = fields.take("subject") {
            message = message.header("Subject", literal(subject));
        }
        // The builder adds a date unless it finds this spelling.
        if let Some(date) = fields.take("date") {
            message = message.header("Date", verbatim(date));
        }
        for (name, value) in fields
            .0
            .into_values()
            .filter(|(_, value)| !value.is_empty())
        {
            message = message.header(name, verbatim(value));
        }
        Ok(Self {
            envelope,
            message,
            id,
        })
    }
}

fn message_id(given: Option<String>, author: &Address) -> Result<String> {
    let Some(given) = given else {
        let mut id = Vec::new();
        generate_message_id_header(&mut id, author.domain());
        return Ok(String::from_utf8_lossy(&id).into_owned());
    };
    let id = given.trim_start_matches('<').trim_end_matches('>');
    match id.contains('@')
        && id
            .bytes()
            .all(|byte| byte.is_ascii_graphic() && !b"<>".contains(&byte))
    {
        true if id.ends_with('@') => Ok(format!("<{id}{}>", author.domain())),
        true => Ok(format!("<{id}>")),
        false => Err(bad_request(
            "`message-id` must look like `<order-7@example.com>`",
        )),
    }
}

/// ASCII goes as it is, since programs read headers such as `List-Unsubscribe` without decoding.
fn verbatim(value: String) -> HeaderType<'static> {
    match value.is_ascii() {
        true => Raw::new(value).into(),
        false => Text::new(value).into(),
    }
}

/// The builder passes on ASCII that looks like an encoded word, and a reader would decode it.
fn literal(text: String) -> HeaderType<'static> {
    if !text.is_ascii() || !text.contains("=?") {
        return Text::new(text).into();
    }
    let word = |bytes| format!("=?utf-8?B?{}?=", BASE64_STANDARD.encode(bytes));
    let words: Vec<_> = text.as_bytes().chunks(39).map(word).collect();
    Raw::new(words.join(" ")).into()
}
