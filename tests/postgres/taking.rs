//! Gets that delete rows, in a scope that also puts.

use tollgate::OnFailure;

use crate::fixture::Database;

#[tokio::test]
async fn keeping_commits_no_get_that_took_rows_whether_its_text_shows_that_or_not() {
    let database = Database::with(
        "create table job (id int); insert into job values (1); create table log (id int);
         create function pop() returns int language sql as 'delete from job returning id'",
    )
    .await;
    let db = database.open().await;
    for (get, kept) in [
        ("delete from job returning id", false),
        (
            "with gone as (delete from job returning id) select * from gone",
            false,
        ),
        ("select pop()", false),
        (
            "with one as (select id, 'delete' from job for update) select * from one",
            true,
        ),
    ] {
        let mut scope = db.broker.scope().on_failure(OnFailure::Keep);
        scope.get("db", get).await.unwrap().records().await.unwrap();
        scope.put("db", "insert into log values (1)").await.unwrap();
        scope
            .put("db", "insert into nowhere values (1)")
            .await
            .unwrap_err();
        assert_eq!(scope.commit().await.is_ok(), kept, "{get}");
        assert_eq!(database.sql("select count(*) from job").await, "1", "{get}");
    }
    assert_eq!(database.sql("select count(*) from log").await, "1");
}
