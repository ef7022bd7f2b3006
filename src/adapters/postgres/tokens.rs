//! Enough of PostgreSQL's lexical rules to tell a statement's own words from quoted text.

/// Each word, quoted text and sign of `sql`, without white space and comments.
pub(crate) fn tokens(mut sql: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        loop {
            sql = sql.trim_ascii_start();
            let token;
            (token, sql) = sql.split_at(length(sql)?);
            if !token.starts_with("--") && !token.starts_with("/*") {
                return Some(token);
            }
        }
    })
}

/// Where these words of `sql` stand in it.
pub(crate) fn span(sql: &str, words: &[&str]) -> std::ops::Range<usize> {
    let offset = |word: &str| word.as_ptr() as usize - sql.as_ptr() as usize;
    let ends = words.first().zip(words.last());
    ends.map_or(0..0, |(first, last)| {
        offset(first)..offset(last) + last.len()
    })
}

/// Of the token or comment that `sql` begins with. One that is not closed takes all the rest.
fn length(sql: &str) -> Option<usize> {
    let in_name = |c: char| !c.is_ascii() || c.is_ascii_alphanumeric() || c == '_';
    let end = match sql.as_bytes() {
        [] => return None,
        [b'-', b'-', ..] => sql.find(['\n', '\r']),
        [b'/', b'*', ..] => end_of_comment(sql.as_bytes()),
        [b'e' | b'E', b'\'', ..] => end_of_escaped_text(sql.as_bytes()),
        // A doubled quote reads as two texts in a row, which hide the same words.
        [quote @ (b'\'' | b'"'), ..] => sql[1..].find(char::from(*quote)).map(|at| at + 2),
        [b'$', ..] => match sql[1..].trim_start_matches(in_name).strip_prefix('$') {
            Some(body) => {
                let tag = &sql[..sql.len() - body.len()];
                body.find(tag).map(|at| at + 2 * tag.len())
            }
            None => Some(1),
        },
        _ if sql.starts_with(in_name) => sql.find(|c| !in_name(c) && c != '$'),
        _ => Some(1),
    };
    Some(end.unwrap_or(sql.len()))
}

fn end_of_comment(sql: &[u8]) -> Option<usize> {
    let (mut open, mut at) = (1_usize, 2);
    while open > 0 {
        match sql.get(at..at + 2)? {
            b"*/" => (open, at) = (open - 1, at + 2),
            b"/*" => (open, at) = (open + 1, at + 2),
            _ => at += 1,
        }
    }
    Some(at)
}

fn end_of_escaped_text(sql: &[u8]) -> Option<usize> {
    let mut at = 2;
    loop {
        match sql.get(at..)? {
            [b'\\', ..] | [b'\'', b'\'', ..] => at += 2,
            [b'\'', ..] => return Some(at + 1),
            _ => at += 1,
        }
    }
}
