//! What unsound settings are told.

use tollgate::ErrorKind;
use tollgate::config::Config;

use crate::probe::open;

/// `~` stands for a sound resource of two lines.
async fn refusal(text: &str) -> String {
    let text = text.replace('~', "[resources.a]\nurl = 'probe:'\n");
    let error = open(&text).await.expect_err(&text);
    assert_eq!(error.kind(), ErrorKind::Settings, "{error}");
    format!("{error:?}")
}

async fn assert_refusals(cases: &[(&str, usize, &str)]) {
    for (text, line, cause) in cases {
        let message = refusal(text).await;
        let named = message.contains(&format!("line {line}: ")) && message.contains(cause);
        assert!(named, "{text}\n{message}");
    }
}

#[tokio::test]
async fn an_unknown_name_has_its_line_and_the_nearest_valid_one() {
    assert_refusals(&[
        ("~wait_timout = '5s'", 3, "did you mean `wait_timeout`?"),
        ("~Idle-Timeout = '5s'", 3, "did you mean `idle_timeout`?"),
        ("~color = 'red'", 3, "did you mean `colour`?"),
        ("[resources.a]\nuri = 'probe:'", 2, "did you mean `url`?"),
        ("\n[resource.a]", 2, "did you mean `resources`?"),
        ("[default]", 1, "did you mean `defaults`?"),
        ("[types.sqlit]", 1, "did you mean `sqlite`?"),
        (
            "[types.sqlite]\ncolour = 1",
            2,
            "`colour` in [types.sqlite]",
        ),
        ("[broker]\nmax_direct_pool = 1", 2, "`max_direct_pools`?"),
        (
            "[defaults]\nzzz = 1\naaa = 1",
            2,
            "the keys are pooled, multiplex, min",
        ),
        ("max = 1", 1, "belongs under [defaults]"),
    ])
    .await;
}

#[tokio::test]
async fn a_wrong_value_is_told_what_it_must_be() {
    assert_refusals(&[
        ("~max = 'many'", 3, "a whole number"),
        ("~max = -1", 3, "not negative"),
        ("~max = 1.5", 3, "a whole number"),
        ("~pooled = 'no'", 3, "true or false"),
        ("~wait_timeout = 5", 3, "a duration with its unit"),
        ("~wait_timeout = '5'", 3, "a duration with its unit"),
        ("~wait_timeout = 'off'", 3, "every wait has a deadline"),
        ("~reset = 'never'", 3, r#""auto", "always" or "dirty""#),
        ("~on_connect = 'one'", 3, "a list of texts"),
        ("~metrics_label = 'a b'", 3, "1 to 64 of"),
        ("~url_env = 'A'", 3, "not both"),
        ("~password_env = 'A'\npassword_file = 'a'", 4, "not both"),
        ("~password_env = '$A'", 3, "with no $"),
        ("[resources.a]\nmax = 1", 1, "needs `url` or `url_env`"),
        ("[resources.eu.a]\nurl = 'probe:'", 1, "a dot needs quotes"),
        ("[[resources]]", 1, "single brackets"),
        ("[resources]\na = 'probe:'", 2, "write [resources.a]"),
    ])
    .await;
}

#[tokio::test]
async fn a_fault_that_only_the_layers_together_show_has_its_line() {
    assert_refusals(&[
        ("~[defaults]\nmin = 11", 4, "`min` (11) is above `max` (10)"),
        ("~[types.probe]\nmax = 0", 4, "`max` is 0"),
        ("~\nping_timeout = '0s'", 4, "between 1ms and 10 years"),
        ("[resources.a]\n\nurl = 'sqlite:a?mode=x'", 3, "mode"),
        (
            "[resources.a]\nurl = 'sqlite:a'\nconfined = 'x'",
            3,
            "confined",
        ),
    ])
    .await;
}

#[tokio::test]
async fn a_fault_in_a_budget_has_its_line_and_remedy() {
    assert_refusals(&[
        (
            "~budget = 'mian'\n[budgets.main]\nmax = 1",
            3,
            "did you mean `main`?",
        ),
        (
            "[defaults]\nbudget = 'x'\n[budgets.db]\nmax = 1",
            2,
            "the budgets are db",
        ),
        ("[types.probe]\nbudget = 'db'", 2, "add [budgets.NAME]"),
        ("~budget = true", 3, "or false for none"),
        ("~budget = 100", 3, "the name of a budget"),
        ("[budget.db]\nmax = 1", 1, "did you mean `budgets`?"),
        ("[budgets]\nmax = 1", 2, "a budget needs a name"),
        ("[budgets]\ndb = 1", 2, "write [budgets.db]"),
        ("[budgets.db]", 1, "needs `max`"),
        ("[budgets.db]\nMax = 1", 2, "did you mean `max`?"),
        ("[budgets.db]\nmax = 0", 2, "1 to 1000000"),
        ("[budgets.eu.db]\nmax = 1", 1, "a dot needs quotes"),
        (
            "~max = 5\nreserved = 3\nbudget = 'db'\n[budgets.db]\nmax = 2",
            7,
            "add up to 4",
        ),
    ])
    .await;
}

#[tokio::test]
async fn a_fault_in_the_settings_for_overload_and_outages_has_its_line() {
    assert_refusals(&[
        ("~reserved = 10", 3, "must be below `max`"),
        ("~shed_after = '0s'", 3, "between 1ms and 10 years"),
        ("~shed_interval = 'off'", 3, "`shed_after` turns shedding"),
        ("~leak_after = true", 3, r#"or "off""#),
        ("~fallback = ['probe:']", 3, "did you mean `fallbacks`?"),
        ("~fallbacks = 'probe:'", 3, "a list of texts"),
        (
            "~fallbacks = ['probe:', 'prob:']",
            3,
            "fallback 2: unknown type",
        ),
        ("~fallbacks = ['sqlite:a']", 3, "not a `probe` URL"),
        (
            "[resources.a]\nurl = 'sqlite:a'\nfallbacks = ['sqlite:b?mode=x']",
            3,
            "fallback 1",
        ),
    ])
    .await;
}

#[tokio::test]
async fn a_file_that_is_not_toml_has_its_line_and_cause() {
    assert_refusals(&[
        ("~max = 1\nmax = 2", 4, "duplicate key"),
        ("~wait_timeout = 5s", 3, "not valid TOML"),
        ("[defaults]\rmax = -1", 2, "`max`"),
        ("~max\u{a0}= 1", 3, "no-break space"),
        ("~reset = “always”", 3, "curly quote"),
        ("```toml\n~max = -1\n```", 4, "`max`"),
        ("```toml\n~", 1, "code fence"),
    ])
    .await;
}

#[tokio::test]
async fn a_newer_version_is_reported_before_its_unknown_keys() {
    let text = "novelty = 1\nversion = 2";
    assert_refusals(&[(text, 2, "reads up to version 1")]).await;
}

#[tokio::test]
async fn no_error_shows_a_password_wherever_it_was_written() {
    for text in [
        "[resources.a]\nurl = URL",
        "[resources.a]\nurl = 'URL",
        "[resources.a]\nurl = ['URL']",
        "[resources.a]\nurl = 'xURL'",
        "[resources.a]\nurl = 'URL@again'",
        "[resources.a]\nurl = 'host=h password=marker:1 marker'",
        "[resources.a]\nurl = 'postgres://h:port/db?password=marker'",
        "[resources.a]\nurl_env = 'URL'",
        "[resources.'URL']",
        "[types.'URL']",
        "[resources]\na = 'URL'",
        "~'URL' = 1",
        "~'URL' = 1\n'URL' = 2",
        "~max = 'URL'",
        "~budget = 'URL'",
        "~budget = 'marker'",
        "[budgets.'URL']",
        "~fallbacks = 'URL'",
        "~fallbacks = ['URL']",
        "~fallbacks = ['URL@again']",
        "~password = 'marker'",
        "~password_env = 'marker!'",
    ] {
        let message = refusal(&text.replace("URL", "postgres://app:marker@h/db")).await;
        assert!(!message.contains("marker"), "{message}");
    }
    let config = Config::parse("[resources.a]\nurl = 'postgres://app:marker@h/db'").unwrap();
    let shown = format!("{config:?} {:?}", config.resource("a").unwrap());
    assert!(!shown.contains("marker"), "{shown}");
}

#[tokio::test]
async fn nesting_without_end_is_refused() {
    for text in [
        format!("a = {}", "[".repeat(100_000)),
        format!("a = {}", "{a = ".repeat(100_000)),
        format!("{}a = 1", "a.".repeat(100_000)),
    ] {
        assert!(refusal(&text).await.contains("line 1: not valid TOML"));
    }
}

#[test]
fn a_file_past_the_limit_or_in_another_encoding_is_refused() {
    let file = tempfile::NamedTempFile::new().unwrap();
    for (contents, cause) in [
        (vec![b' '; (16 << 20) + 1], "larger than 16 MiB"),
        (b"# Gr\xf6\xdfe".to_vec(), "UTF-8"),
    ] {
        std::fs::write(&file, contents).unwrap();
        let error = Config::read(&file).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}
