//! Copies of every kind of column between each pair of the SQL types, directly and through files:
//! each value arrives equal, or is refused. `TOLLGATE_SEEDS=0..100` runs more.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::join_all;
use tollgate::flow::{After, Destination, Flow, Format, Source};
use tollgate::{Notation, Value};

use crate::values::{Databases, TYPES};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Family {
    Number,
    Text,
    Bytes,
    Time,
    Json,
    Other,
}

/// A type, with literals of its extreme and awkward values.
type Column = (Family, &'static str, &'static [&'static str]);

const TEXTS: &[&str] = &[
    "''",
    "'user'",
    "' a '",
    "'007'",
    "'1.50'",
    "'null'",
    "'=1+1'",
    "'é😀\"x,;'",
    "'a\nb\r'",
    "'{\"a\":1}'",
    "'2024-02-29'",
    "'46085'",
    "'abc  '",
];
const DOUBLES: &[&str] = &[
    "0.1",
    "1.7976931348623157e308",
    "-2.2250738585072014e-308",
    "0.30000000000000004e0",
    "3",
    "1e23",
];
const BIGINTS: &[&str] = &[
    "-9223372036854775808",
    "9223372036854775807",
    "9007199254740993",
    "0",
    "1",
    "46085",
];
const DOCUMENTS: &[&str] = &[
    "'123'",
    "'\"123\"'",
    "'null'",
    "'\"null\"'",
    "'true'",
    "'\"\"'",
    "'\"{}\"'",
    "'{\"a\": [1.5, \"é\"]}'",
    "'[9007199254740993]'",
    "'{\"$json\": \"1\"}'",
];
const DATES: &[&str] = &["'2024-02-29'", "'1000-01-01'", "'9999-12-31'"];
const MOMENTS: &[&str] = &[
    "'2024-02-29 00:00:00'",
    "'1999-12-31 23:59:59.999999'",
    "'2038-01-19 03:14:07.5'",
];

#[rustfmt::skip]
const POSTGRES: &[Column] = &[
    (Family::Number, "bool", &["true", "false"]),
    (Family::Number, "int2", &["-32768", "32767", "1"]),
    (Family::Number, "int4", &["-2147483648", "2147483647", "16777217"]),
    (Family::Number, "int8", BIGINTS),
    (Family::Number, "float4", &["0.1", "'3.4028235e38'", "'1e-45'", "'NaN'", "16777216"]),
    (Family::Number, "float8", DOUBLES),
    (Family::Number, "numeric", &["12345678901234567890.123456789", "1.005", "-0.50", "'NaN'", "'-Infinity'", "1e400"]),
    (Family::Number, "numeric(5,2)", &["999.99", "-0.01", "2"]),
    (Family::Number, "money", &["'-92233720368547758.08'", "'0.05'"]),
    (Family::Text, "text", TEXTS),
    (Family::Text, "varchar(3)", &["'a  '", "'😀😀😀'"]),
    (Family::Text, "char(3)", &["'a'", "'abc'"]),
    (Family::Text, "uuid", &["'00112233-4455-6677-8899-aabbccddeeff'"]),
    (Family::Bytes, "bytea", &["''", "'\\x00ff5c'", "'user'"]),
    (Family::Time, "date", &["'2024-02-29'", "'0044-03-15 BC'", "'5874897-12-31'", "'infinity'"]),
    (Family::Time, "time", &["'00:00'", "'23:59:59.999999'", "'24:00'"]),
    (Family::Time, "timetz", &["'12:00+05:30'"]),
    (Family::Time, "timestamp", MOMENTS),
    (Family::Time, "timestamp(0)", &["'294276-12-31 23:59:59'", "'-infinity'"]),
    (Family::Time, "timestamptz", &["'2024-01-01 00:30+02'", "'1969-12-31 23:59:59.25Z'"]),
    (Family::Json, "json", DOCUMENTS),
    (Family::Json, "jsonb", DOCUMENTS),
    (Family::Other, "interval", &["'1 mon -2 days 0.000001 s'"]),
    (Family::Other, "inet", &["'192.0.2.1/24'"]),
    (Family::Other, "bit(4)", &["'0010'"]),
    (Family::Other, "numeric(4,1)[]", &["'{{1.5,NULL},{2,3}}'", "'[0:0]={1}'"]),
    (Family::Other, "text[]", &["'{\"\",\"a,b\",NULL,\"NULL\"}'"]),
    (Family::Other, "tstzrange", &["'[2024-01-01 00:00+02,)'", "'empty'"]),
    (Family::Other, "point", &["'(0.1,-1e300)'"]),
];

#[rustfmt::skip]
const MYSQL: &[Column] = &[
    (Family::Number, "bool", &["1", "0", "-128"]),
    (Family::Number, "mediumint unsigned", &["16777215", "0"]),
    (Family::Number, "int", &["-2147483648", "2147483647"]),
    (Family::Number, "bigint", BIGINTS),
    (Family::Number, "bigint unsigned", &["18446744073709551615", "2"]),
    (Family::Number, "bit(12)", &["4095", "10"]),
    (Family::Number, "year", &["1901", "2155", "0"]),
    (Family::Number, "float", &["0.1", "-3.402823466e38", "16777216"]),
    (Family::Number, "double", DOUBLES),
    (Family::Number, "double(7,2)", &["12345.25", "0.1"]),
    (Family::Number, "decimal(65,30)", &["-99999999999999999999999999999999999.999999999999999999999999999999", "1.005"]),
    (Family::Number, "decimal(5,2)", &["999.99", "-0.01", "2"]),
    (Family::Text, "text", TEXTS),
    (Family::Text, "varchar(3)", &["'a  '", "'😀😀😀'", "'\\0'"]),
    (Family::Text, "char(3)", &["'a'", "'abc'"]),
    (Family::Text, "enum('2','1','User','it''s')", &["'1'", "'User'", "'it''s'"]),
    (Family::Text, "set('a','b')", &["''", "'a,b'"]),
    (Family::Bytes, "blob", &["''", "x'00ff5c'", "'user'"]),
    (Family::Bytes, "binary(4)", &["'a'", "'user'"]),
    (Family::Time, "date", DATES),
    (Family::Time, "time(6)", &["'838:59:59'", "'-00:00:00.000001'", "'12:00:00'"]),
    (Family::Time, "datetime(6)", MOMENTS),
    (Family::Time, "datetime", &["'9999-12-31 23:59:59'"]),
    (Family::Time, "timestamp(3) null", &["'1970-01-01 00:00:01'", "'2038-01-19 03:14:07.25'"]),
    (Family::Json, "json", DOCUMENTS),
];

#[rustfmt::skip]
const SQLITE: &[Column] = &[
    (Family::Number, "boolean", &["1", "0"]),
    (Family::Number, "integer", BIGINTS),
    (Family::Number, "real", DOUBLES),
    (Family::Number, "numeric", &["1.005", "9007199254740993", "1e300"]),
    (Family::Number, "decimal(5,2)", &["999.99", "-0.01", "2"]),
    (Family::Text, "text", TEXTS),
    (Family::Text, "string", &["'user'", "7", "1.5"]),
    (Family::Bytes, "blob", &["x''", "x'00ff5c'"]),
    (Family::Time, "date", DATES),
    (Family::Time, "time", &["'12:00:00'", "'23:59:59.999999999'"]),
    (Family::Time, "datetime", MOMENTS),
    (Family::Json, "json", DOCUMENTS),
];

const NAMES: [&str; 12] = [
    "order",
    "Updated At",
    "a\"b",
    "a`b",
    "it's",
    "größe",
    "a,b;c",
    "a.b",
    "? :x $1",
    "=sum",
    "%_\\",
    "1st",
];

fn quoted(db: &str, name: &str) -> String {
    let quote = if db == "mysql" { "`" } else { "\"" };
    [quote, &name.replace(quote, &quote.repeat(2)), quote].concat()
}

fn columns_of(db: &str) -> &'static [Column] {
    match db {
        "postgres" => POSTGRES,
        "mysql" => MYSQL,
        _ => SQLITE,
    }
}

/// A number's digits and exponent, or a time in one spelling.
fn canonical(text: &str) -> String {
    let text = text.trim();
    let text = match text.to_ascii_lowercase().as_str() {
        "true" => "1",
        "false" => "0",
        "infinity" => "Infinity",
        "-infinity" => "-Infinity",
        _ => text,
    };
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    if let (Ok(float), Ok(exponent)) = (mantissa.parse::<f64>(), exponent.parse::<i64>()) {
        let unsigned = mantissa.trim_start_matches('-');
        let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
        let all = [whole, fraction].concat();
        let kept = all.trim_end_matches('0');
        let exponent = exponent + whole.len() as i64 - kept.len() as i64;
        return match kept.trim_start_matches('0') {
            "" => "0".to_owned(),
            digits => format!("{}{digits}e{exponent}", if float < 0.0 { "-" } else { "" }),
        };
    }
    let time = text
        .replace('Z', "")
        .replace("+00:00", "")
        .replacen(' ', "T", 1);
    time.replace("T00:00:00", "").replace("TBC", " BC")
}

fn spelled(value: &Value) -> String {
    match value {
        Value::Bytes(bytes) => String::from_utf8(bytes.clone()).unwrap_or(format!("{bytes:?}")),
        Value::Float(float) => format!("{float:e}").replace("inf", "Infinity"),
        other => other
            .as_str()
            .map_or_else(|| serde_json::to_string(other).unwrap(), Into::into),
    }
}

/// Whether `stored` is `given`, as far as a column of that type can say it.
fn is_equal(given: &Value, stored: &Value, (family, declared, _): &Column) -> bool {
    let (one, other) = (spelled(given), spelled(stored));
    let json = |text: &str| serde_json::from_str::<serde_json::Value>(text).ok();
    // A float is its shortest digits, or its exact ones.
    let exact = |value: &Value| match value {
        Value::Float(float) if float.fract() == 0.0 => canonical(&format!("{float:.0}")),
        other => canonical(&spelled(other)),
    };
    let held = match (stored, *declared) {
        (Value::Float(float), "float" | "float4") => Value::Float(f64::from(*float as f32)),
        _ => stored.clone(),
    };
    match (given, family) {
        // An empty cell is null where a type has no empty value.
        _ if stored.is_null() => given.is_null() || (one.is_empty() && *family != Family::Bytes),
        _ if one == other => true,
        (_, Family::Json) => {
            canonical(&one) == canonical(&other) || json(&other) == json(&one).or(Some(one.into()))
        }
        (Value::Text(_), Family::Text) if *declared == "char(3)" => {
            one.trim_end() == other.trim_end()
        }
        (Value::Text(_) | Value::Bytes(_), Family::Text | Family::Bytes) => false,
        _ => canonical(&one) == canonical(&other) || exact(given) == exact(&held),
    }
}

/// Pairs of a source's and a destination's type. A file has no types: it holds bytes as base64 and
/// a document as JSON, so those go only to their like.
fn pairs(random: &mut Rng, from: &str, to: &str, is_direct: bool) -> Vec<[&'static Column; 2]> {
    let mut pairs = Vec::new();
    while pairs.len() < 8 {
        let [one, other] = [from, to].map(|db| random.choice(columns_of(db)).unwrap());
        let is_either = |family| one.0 == family || other.0 == family;
        let is_coded = is_either(Family::Bytes) || is_either(Family::Json);
        let fits = match other.0 {
            _ if is_either(Family::Other) => other.1 == one.1,
            family if family == one.0 => true,
            _ => (is_direct || !is_coded) && random.u8(..8) == 0,
        };
        if from == to && pairs.len() < 4 {
            pairs.push([one, one]);
        } else if fits {
            pairs.push([one, other]);
        }
    }
    pairs
}

/// Gives how many values have arrived, and what is wrong with any.
async fn copy(
    all: &Databases,
    seed: u64,
    [from, to]: [&str; 2],
    route: &str,
) -> (usize, Vec<String>) {
    let case = format!("{seed}_{from}_{to}_{route}");
    let mut random = Rng::with_seed(
        case.bytes()
            .fold(0, |sum: u64, byte| sum.wrapping_mul(131) ^ u64::from(byte)),
    );
    let pairs = pairs(&mut random, from, to, route == "direct");
    let is_one_type = from == to;
    // A query keeps its own SQLite database from writing.
    let from = if from == "sqlite" { "other" } else { from };
    let mut names = NAMES;
    random.shuffle(&mut names);
    let mut tables = Vec::new();
    for (side, db) in [from, to].into_iter().enumerate() {
        let table = quoted(db, &format!("{side}{case} {}", names[8 + side]));
        let columns = (pairs.iter().zip(names))
            .map(|(pair, name)| format!("{} {}", quoted(db, name), pair[side].1));
        let columns = Vec::from_iter(columns).join(", ");
        all.sql(db, &format!("create table {table} (id int, {columns})"))
            .await;
        tables.push(table);
    }
    // One value to a row, so that a refusal takes no other with it.
    let mut rows = Vec::new();
    for (place, pair) in pairs.iter().enumerate() {
        for literal in pair[0].2 {
            let cells = (0..pairs.len()).map(|at| if at == place { *literal } else { "null" });
            rows.push((
                place,
                format!("({}, {})", rows.len(), Vec::from_iter(cells).join(", ")),
            ));
        }
    }
    let values = Vec::from_iter(rows.iter().map(|row| &*row.1)).join(", ");
    all.sql(from, &format!("insert into {} values {values}", tables[0]))
        .await;

    let everything = |table: &String| format!("select * from {table} order by id");
    let mut source = Source::new(from, everything(&tables[0]));
    if route != "direct" {
        let format = if route == "csv" {
            Format::csv()
        } else {
            Format::json_lines()
        };
        let files = Destination::new("files", format!("{case}/")).format(format);
        all.run(Flow::new(format!("out_{case}"), source, files))
            .await;
        source = Source::new("files", format!("{case}/*"))
            .settle(Duration::ZERO)
            .after(After::Keep);
    }
    let flow = Flow::new(
        format!("in_{case}"),
        source,
        Destination::new(to, &tables[1]),
    );
    let flow = flow.failed(Destination::new("files", format!("refused_{case}/")));
    let counts = all.run(flow.exactly_once(false)).await;

    let given = all.rows(from, &everything(&tables[0])).await;
    let stored = all.rows(to, &everything(&tables[1])).await;
    assert_eq!(
        stored.len() as u64 + counts.failed,
        given.len() as u64,
        "{case}"
    );
    let stored = BTreeMap::from_iter(
        stored
            .iter()
            .map(|row| (row.values()[0].as_i64().unwrap(), row)),
    );
    let mut wrong = Vec::new();
    for (id, (given, (place, _))) in (0..).zip(given.iter().zip(&rows)) {
        let ([one, other], value) = (pairs[*place], &given.values()[place + 1]);
        let what = format!("{case}: {value:?} from {} into {}", one.1, other.1);
        let Some(row) = stored.get(&id) else {
            wrong.extend((is_one_type && one.1 == other.1).then(|| format!("{what} is refused")));
            continue;
        };
        let found = &row.values()[place + 1];
        wrong.extend((!is_equal(value, found, other)).then(|| format!("{what} is {found:?}")));
        let filled = row.values().iter().filter(|value| !value.is_null());
        assert!(
            filled.count() <= 2,
            "{what} has filled another column: {row:?}"
        );
        let is_document = row.columns().notation(place + 1) == Notation::Document;
        assert_eq!(is_document, other.0 == Family::Json, "{what}");
    }
    (stored.len(), wrong)
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_copy_is_equal_or_refused_and_never_different() {
    let seeds = std::env::var("TOLLGATE_SEEDS").unwrap_or_else(|_| "0..1".to_owned());
    let (first, end) = seeds.split_once("..").expect("seeds such as 7..8");
    let all = Databases::start().await;
    let mut wrong = Vec::new();
    for seed in first.parse().unwrap()..end.parse().unwrap() {
        for route in ["direct", "jsonl", "csv"] {
            for from in TYPES {
                let copies = join_all(TYPES.map(|to| copy(&all, seed, [from, to], route))).await;
                let arrived: usize = copies.iter().map(|copy| copy.0).sum();
                assert!(
                    arrived > 10,
                    "{seed} {from} {route}: only {arrived} have arrived"
                );
                wrong.extend(copies.into_iter().flat_map(|copy| copy.1));
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}
