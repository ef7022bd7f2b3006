//! SeaORM on the pool.

use sea_orm::{
    ActiveModelTrait, DbErr, EntityTrait, PaginatorTrait, Set, TransactionSession, TransactionTrait,
};

use super::rig::Rig;

mod item {
    use sea_orm::entity::prelude::*;

    #[derive(Clone, Debug, PartialEq, DeriveEntityModel)]
    #[sea_orm(table_name = "item")]
    pub struct Model {
        #[sea_orm(primary_key, auto_increment = false)]
        pub id: i64,
        pub name: String,
    }

    #[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
    pub enum Relation {}

    impl ActiveModelBehavior for ActiveModel {}
}

fn bolt(id: i64) -> item::ActiveModel {
    let (id, name) = (Set(id), Set("bolt".into()));
    item::ActiveModel { id, name }
}

#[tokio::test]
async fn entities_are_stored_and_found_and_transactions_nest() {
    let rig = Rig::new().await;
    let stored = bolt(1).insert(&rig.pool).await.unwrap();
    let found = item::Entity::find_by_id(1).one(&rig.pool).await.unwrap();
    assert_eq!(found, Some(stored));
    let twice = bolt(1).insert(&rig.pool).await.unwrap_err();
    assert!(matches!(
        twice.sql_err(),
        Some(sea_orm::SqlErr::UniqueConstraintViolation(_))
    ));

    let outer = TransactionTrait::begin(&rig.pool).await.unwrap();
    bolt(2).insert(&outer).await.unwrap();
    let dropped = outer.begin().await.unwrap();
    bolt(3).insert(&dropped).await.unwrap();
    drop(dropped);
    let kept = outer.begin().await.unwrap();
    bolt(4).insert(&kept).await.unwrap();
    kept.commit().await.unwrap();
    outer.commit().await.unwrap();

    let failed = rig.pool.transaction(|transaction| {
        Box::pin(async move {
            bolt(5).insert(transaction).await?;
            Err::<(), _>(DbErr::Custom("no".into()))
        })
    });
    failed.await.unwrap_err();
    assert_eq!(item::Entity::find().count(&rig.pool).await.unwrap(), 3);
    assert_eq!(rig.ids().await, [1, 2, 4]);
}
