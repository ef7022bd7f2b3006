//! Settings that cannot work are refused with their cause, before anything moves.

use tollgate::config::Config;
use tollgate::flow::{After, Destination, Flow, Source};
use tollgate_test_support::process::free_port;

use crate::rig::{FROM, Rig, TO, csv};

fn with(end: &str, more: &str) -> String {
    end.replace(" }", &format!(", {more} }}"))
}

#[test]
fn a_mistake_in_the_file_is_reported_with_its_line_by_run_and_by_check() {
    let rig = Rig::new();
    let cases: [(&[&str], &str); 14] = [
        (&[FROM], "line 7: [flows.import] needs `to`"),
        (
            &[FROM, TO, "bacth = 5"],
            "line 10: unknown key `bacth` in [flows.import]; did you mean `batch`?",
        ),
        (
            &[FROM, TO, "batch = 0"],
            "line 10: `batch` must be 1 to 1000000",
        ),
        (
            &[FROM, TO, "wait = 5"],
            "line 10: `wait` must be a duration",
        ),
        (
            &[FROM, TO, "quiet_after = 3", "max_empty_polls = 3"],
            "line 10: `quiet_after` must be below `max_empty_polls`",
        ),
        (
            &[FROM, TO, "fields = ['id']"],
            "line 10: `fields` belongs inside `to`",
        ),
        (&["from = 'inbox'", TO], "line 8: `from` must be a table"),
        (
            &[&FROM.replace("inbox", "inbx"), TO],
            "is named `inbx`; did you mean `inbox`?",
        ),
        (
            &[&FROM.replace("inbox", "ftp://u:s3cret@h"), TO],
            "line 8: `resource` must be the NAME",
        ),
        (
            &[&FROM.replace("delete", "move"), TO],
            "line 8: `after = \"move\"` needs `move_to`",
        ),
        (
            &[&FROM.replace("delete", "burn"), TO],
            "line 8: `after` must be \"delete\"",
        ),
        (
            &[&with(FROM, "format = 'parquet'"), TO],
            "line 8: `format` must be \"csv\"",
        ),
        (&[&with(FROM, "encoding = 'klingon'"), TO], "line 8: "),
        (
            &[FROM, &with(TO, "keys = ['id']")],
            "line 9: unknown key `keys` in `to`; did you mean `key`?",
        ),
    ];
    for (lines, cause) in cases {
        for command in ["run", "check"] {
            let ran = rig.flow(lines).run(&[command]);
            ran.failed(2, cause);
            assert!(!ran.stderr.contains("s3cret"));
        }
    }
}

#[test]
fn a_setting_that_does_not_fit_the_resource_s_type_is_refused() {
    let rig = Rig::new().with("narrow", "file:inbox'\nmax = 1 #");
    rig.drop_in("a.csv", csv([1], &[]));
    rig.write("inbox/sub/a.csv", "");
    let table = r#"from = { resource = "orders", what = "select * from item" }"#;
    let folder =
        |name: &str, what: &str| format!(r#"to = {{ resource = "{name}", what = "{what}" }}"#);
    let cases: [(&[&str], &str); 10] = [
        (
            &[&FROM.replace(r#", after = "delete""#, ""), TO],
            "`from` is a folder, so it needs `after`",
        ),
        (
            &[&with(FROM, "cursor = 'id'"), TO],
            "`from` is a folder, which takes no `cursor`",
        ),
        (
            &[&FROM.replace("*.csv", "sub"), TO],
            "write `sub/` for its files",
        ),
        (
            &[&FROM.replace(r#""delete""#, "'move', move_to = './'"), TO],
            "`move_to` is the folder",
        ),
        (
            &[FROM, &folder("inbox", "./")],
            "the flow would read what it has written",
        ),
        (
            &[FROM, &with(&folder("spool", "out"), "key = 'id'")],
            "only a table takes a `key`",
        ),
        (
            &[&FROM.replace("inbox", "narrow"), &folder("narrow", "out")],
            "needs a `max` of at least 2",
        ),
        (
            &[&with(table, "after = 'delete'"), TO],
            "`what` must be a table's name",
        ),
        (
            &[&table.replace("select * from item", "event"), TO],
            "`from` is a table, so it needs `cursor`",
        ),
        (&[table, TO], "give `from` a `cursor`"),
    ];
    for (lines, cause) in cases {
        rig.flow(lines).go().failed(2, cause);
    }
    rig.flow(&[FROM, TO])
        .run(&["run", "--replay"])
        .failed(2, "there is no `failed` to replay");
    assert_eq!((rig.files("inbox").len(), rig.ids().len()), (1, 0));
}

#[tokio::test]
async fn a_flow_built_in_code_equals_the_file_s_and_is_checked_too() {
    let rig = Rig::new();
    rig.flow(&[
        &FROM.replace("delete", "keep"),
        &with(TO, "key = 'id'"),
        "batch = 5",
    ]);
    let from = Source::new("inbox", "*.csv").after(After::Keep);
    let built = Flow::new(
        "import",
        from,
        Destination::new("orders", "item").key(["id"]),
    )
    .batch(5);
    let read = Flow::all(&Config::read(rig.path("tollgate.toml")).unwrap()).unwrap();
    assert_eq!(read, std::slice::from_ref(&built));

    let (broker, _) = rig.open().await;
    for (flow, cause) in [
        (built.clone(), "`Flow::data`"),
        (built.batch(0), "`batch` must be"),
    ] {
        let error = flow.run(&broker).await.unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
}

#[test]
fn a_source_whose_transactions_are_off_is_refused_since_it_could_lose_data() {
    for (url, more) in [
        ("file:inbox", ", after = 'delete'"),
        ("sqlite:shop.db", ", after = 'delete'"),
        (&format!("amqp://127.0.0.1:{}", free_port()), ""),
    ] {
        let rig = Rig::new().with("bare", &format!("{url}'\ntransactions = false #"));
        let from = format!("from = {{ resource = 'bare', what = 'item'{more} }}");
        rig.flow(&[&from, TO])
            .go()
            .failed(2, "set its `transactions` to true");
    }
}

#[test]
fn a_flow_shows_none_of_its_requests() {
    let from = Source::new("api", "/a?key=s3cret").meta("authorization", "s3cret");
    let flow = Flow::new(
        "copy",
        from,
        Destination::new("db", "s3cret").args(["s3cret"]),
    );
    let shown = format!("{flow:?}");
    assert!(
        shown.contains("api") && !shown.contains("s3cret"),
        "{shown}"
    );
}
