//! What a broker can tell about its types and its targets.

use std::panic::Location;

use crate::adapter::{CatalogItem, Description};
use crate::{Broker, Checked, Record, Result, TransactionLevel};

impl Broker {
    /// What each of its adapters states about itself.
    pub fn types(&self) -> Vec<Description> {
        let types = self.0.shared.workshop.types.iter();
        types.map(|one| one.adapter.describe()).collect()
    }

    /// Whether a scope's work on the target can be rolled back. It needs no connection.
    pub async fn transaction_level(&self, target: &str) -> Result<TransactionLevel> {
        Ok(self.route(target).await?.pool().transaction_level())
    }

    /// Does what [`ready`](Self::ready) does, and asks for the server's version.
    #[track_caller]
    pub fn check(&self, target: &str) -> impl Future<Output = Result<Checked>> + Send {
        let site = Location::caller();
        async move { self.route(target).await?.pool().check(site).await }
    }

    /// What the target offers, such as its tables or its folders, each with its status.
    ///
    /// # Errors
    ///
    /// [`Unsupported`](crate::ErrorKind::Unsupported) for a type that has nothing to list.
    #[track_caller]
    pub fn catalog(&self, target: &str) -> impl Future<Output = Result<Vec<CatalogItem>>> + Send {
        let site = Location::caller();
        async move { self.route(target).await?.pool().catalog(site).await }
    }

    /// The structure of one item of the [`catalog`](Self::catalog), as a JSON Schema.
    #[track_caller]
    pub fn schema(&self, target: &str, name: &str) -> impl Future<Output = Result<Record>> + Send {
        let site = Location::caller();
        async move { self.route(target).await?.pool().schema(site, name).await }
    }
}
