use super::*;

/// Two replies, amid a push and an attribute that belong to neither.
const STREAM: &[u8] = b">2\r\n$10\r\ninvalidate\r\n*1\r\n$1\r\nk\r\n\
    *4\r\n$4\r\na\r\nb\r\n|1\r\n+ttl\r\n:9\r\n:-7\r\n%1\r\n#t\r\n,-inf\r\n$0\r\n\r\n\
    =6\r\ntxt:hi\r\n";

/// The tokens of two replies, with the pieces of each string joined, and what is still owed.
fn decode<'a>(chunks: impl Iterator<Item = &'a [u8]>) -> io::Result<(Vec<Token>, u64)> {
    let (mut decoder, mut input) = (Decoder::default(), BytesMut::new());
    decoder.expect_reply();
    decoder.expect_reply();
    let (mut tokens, mut string) = (Vec::new(), Vec::new());
    for chunk in chunks {
        input.extend_from_slice(chunk);
        while let Some(token) = decoder.next(&mut input)? {
            match token {
                Token::Piece(piece) => string.extend(piece),
                Token::Leaf(Leaf::String(end)) => {
                    string.extend(end);
                    tokens.push(Token::Leaf(Leaf::String(std::mem::take(&mut string))));
                }
                token => tokens.push(token),
            }
        }
    }
    Ok((tokens, decoder.owed()))
}

#[test]
fn tokens_do_not_depend_on_where_the_input_is_cut() {
    let expected = vec![
        Token::Group(Shape::Array, 4),
        Token::Leaf(Leaf::String(b"a\r\nb".to_vec())),
        Token::Leaf(Leaf::Int(-7)),
        Token::Group(Shape::Map, 2),
        Token::Leaf(Leaf::Bool(true)),
        Token::Leaf(Leaf::Double(f64::NEG_INFINITY)),
        Token::Leaf(Leaf::String(vec![])),
        Token::Leaf(Leaf::Verbatim {
            format: *b"txt",
            text: b"hi".to_vec(),
        }),
    ];
    for size in 1..=STREAM.len() {
        let (tokens, owed) = decode(STREAM.chunks(size)).unwrap();
        assert_eq!((&tokens, owed), (&expected, 0), "in chunks of {size}");
    }
}

#[test]
fn damaged_input_has_one_outcome_however_it_is_cut() {
    let mut random = fastrand::Rng::with_seed(3);
    let alphabet = b"+-:$*_#,(!=%~|>\r\n0129t";
    for _ in 0..3000 {
        let mut input = STREAM.to_vec();
        for _ in 0..random.usize(1..4) {
            input[random.usize(..STREAM.len())] = alphabet[random.usize(..alphabet.len())];
        }
        let whole = decode(std::iter::once(&input[..])).ok();
        let cut = decode(input.chunks(random.usize(1..9))).ok();
        assert_eq!(whole, cut, "{}", input.escape_ascii());
    }
}

#[test]
fn input_outside_the_protocol_or_its_limits_is_an_error() {
    let endless = [b"+", &[b'x'; LONGEST_LINE + 2][..]].concat();
    for (input, cause) in [
        (&b"HTTP/1.1 400"[..], "not in the Redis protocol"),
        (b"$1\r\nab\r\n", "not in the Redis protocol"),
        (b"$-2\r\n", "not in the Redis protocol"),
        (b":9223372036854775808\r\n", "not in the Redis protocol"),
        (b"+a\r\n+b\r\n+c\r\n", "reply to no command"),
        (&endless, "more than 1 MiB"),
        (b"=67108865\r\n", "more than 64 MiB"),
        (b"!67108865\r\n", "more than 64 MiB"),
    ] {
        let error = decode(input.chunks(4096)).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
    let huge = b"%18446744073709551615\r\n$18446744073709551615\r\nab";
    let (tokens, owed) = decode(huge.chunks(7)).unwrap();
    assert_eq!((tokens.len(), owed), (1, u64::MAX));
}
