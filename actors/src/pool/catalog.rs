//! A pool's catalog and schemas.

use super::PoolCore;
use super::acquire::Acquire;
use crate::adapter::{BoxFuture, CatalogItem, Operation};
use crate::contract::adapter::erased::AnyConnection;
use crate::contract::wait::{CallSite, WaitOptions};
use crate::{BoxError, Error, ErrorKind, Record, Result};

const DIALECT: &str = "https://json-schema.org/draft/2020-12/schema";

impl PoolCore {
    pub(crate) async fn catalog(&self, site: CallSite) -> Result<Vec<CatalogItem>> {
        self.catalog_call(site, |connection| connection.catalog())
            .await
    }

    pub(crate) async fn schema(&self, site: CallSite, name: &str) -> Result<Record> {
        let owned = name.to_owned();
        let schema = self.catalog_call(site, |connection| {
            Box::pin(async move { connection.schema(&owned).await })
        });
        let head = Record::new().with("$schema", DIALECT).with("title", name);
        let schema = schema.await?;
        let fields = head.iter().chain(schema.iter());
        Ok(fields.map(|(name, value)| (name, value.clone())).collect())
    }

    async fn catalog_call<T>(
        &self,
        site: CallSite,
        ask: impl for<'a> FnOnce(&'a mut dyn AnyConnection) -> BoxFuture<'a, Result<T, BoxError>>,
    ) -> Result<T> {
        if !self.adapter.offers(Operation::Catalog) {
            let message = format!("the type `{}` has nothing to list", self.adapter.name());
            return Err(Error::new(ErrorKind::Unsupported, message).at(&self.name));
        }
        let mut lease = Acquire::new(self, site, WaitOptions::default()).await?;
        let answer = self.call(&mut lease, "catalog request", ask);
        answer.await.map_err(|error| match error.kind() {
            // It changes nothing, so nothing is in doubt.
            ErrorKind::OutcomeUnknown => {
                error.with_kind(ErrorKind::Connection).with_retry_safe(true)
            }
            _ => error,
        })
    }
}
