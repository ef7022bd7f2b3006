use super::*;
use crate::adapter::UrlSyntax;

fn endpoint(url: &str) -> Result<String> {
    use crate::adapter::{Parameter, ParameterKind::*, Place};

    const PARAMETERS: &[Parameter] = &[
        CONNECT_TO,
        option("insecure", Boolean),
        Parameter::new("headers", Place::Setting, Text),
    ];
    let mut syntax = UrlSyntax::default();
    (syntax.schemes, syntax.parameters) = (&["x"], PARAMETERS);
    let url = Url::parse(url, &[syntax])?;
    Ok(Site::new(&url, "")?.endpoint(Some(7))?.to_string())
}

#[test]
fn each_spelling_of_a_server_gives_one_endpoint() {
    for (url, expected) in [
        ("x://Example.COM", "example.com port 7"),
        ("x://bücher.example:8/", "xn--bcher-kva.example port 8"),
        ("x://[0:0::1]", "::1 port 7"),
        ("https://a:443", "a port 443"),
        ("x://a?connect_to=[::1]:9", "a port 7, through [::1]:9"),
        (
            "x://a?&connectTo=127.0.0.1%3A9",
            "a port 7, through 127.0.0.1:9",
        ),
    ] {
        assert_eq!(endpoint(url).unwrap(), expected, "{url}");
    }
}

#[test]
fn a_wrong_url_is_refused_with_its_cause_and_is_not_quoted() {
    for (url, cause) in [
        ("x:marker", "must begin `x://`"),
        ("http:///marker", "must begin `http://`"),
        ("x:///marker", "names no host"),
        ("x://a,marker", "`fallbacks`"),
        ("x://a:0", "from 1 to 65535"),
        ("x://a:marker", "invalid port"),
        ("x://a#marker", "raw `#`"),
        ("x://mar\tker", "control character"),
        ("x://a?marker", "the options are connect_to, insecure"),
        ("x://a?insecur", "did you mean `insecure`?"),
        ("x://a?connect_timeout=3", "timeouts are settings"),
        ("x://a?headers=marker", "is a setting of the resource"),
        ("x://a?insecure&INSECURE", "twice"),
        ("x://a?connect_to", "needs a value"),
        ("x://a?connect_to=marker:1", "an IP address and a port"),
        ("x://a?connect_to=marker%00", "write a percent sign as %25"),
    ] {
        let error = endpoint(url).unwrap_err().to_string();
        assert!(error.contains(cause), "{url}: {error}");
        assert!(!error.contains("marker"), "{url}: {error}");
    }
}
