//! A pool's catalog and schemas.

use super::acquire::{Acquire, Site, Terms};
use super::core::PoolCore;
use crate::adapter::{BoxFuture, Catalog, CatalogItem};
use crate::{Adapter, BoxError, Error, ErrorKind, Record, Result};

const DIALECT: &str = "https://json-schema.org/draft/2020-12/schema";

impl<A: Adapter> PoolCore<A> {
    pub(crate) async fn catalog(&self, site: Site) -> Result<Vec<CatalogItem>> {
        self.consult(site, |catalog, connection| catalog.list(connection))
            .await
    }

    pub(crate) async fn schema(&self, site: Site, name: &str) -> Result<Record> {
        let owned = name.to_owned();
        let schema = self.consult(site, |catalog, connection| {
            Box::pin(async move { catalog.schema(connection, &owned).await })
        });
        let head = Record::new().with("$schema", DIALECT).with("title", name);
        let schema = schema.await?;
        let fields = head.iter().chain(schema.iter());
        Ok(fields.map(|(name, value)| (name, value.clone())).collect())
    }

    async fn consult<T: Send + 'static>(
        &self,
        site: Site,
        ask: impl for<'a> FnOnce(
            &'a dyn Catalog<A::Connection>,
            &'a mut A::Connection,
        ) -> BoxFuture<'a, Result<T, BoxError>>,
    ) -> Result<T> {
        let nothing = || {
            let message = format!("the type `{}` has nothing to list", A::NAME);
            Error::new(ErrorKind::Unsupported, message).at(&self.name)
        };
        self.adapter.as_catalog().ok_or_else(nothing)?;
        let mut lease = Acquire::new(self, site, Terms::default()).await?;
        let answer = self.call(
            &mut lease,
            "catalog request",
            |plan, _, connection| match plan.adapter.as_catalog() {
                Some(catalog) => ask(catalog, connection),
                None => Box::pin(std::future::ready(Err(nothing().into()))),
            },
        );
        answer.await.map_err(|error| match error.kind() {
            // It changes nothing, so nothing is in doubt.
            ErrorKind::OutcomeUnknown => {
                error.with_kind(ErrorKind::Connection).with_retry_safe(true)
            }
            _ => error,
        })
    }
}
