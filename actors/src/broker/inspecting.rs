//! What a broker can tell about its types and its targets.

use std::panic::Location;

use crate::adapter::{CatalogItem, Description, Server, Url, UrlSyntax};
use crate::{Broker, Checked, Health, Record, Request, Result, TransactionLevel};

impl Broker {
    /// What each of its adapters states about itself.
    pub fn types(&self) -> Vec<Description> {
        let types = self.0.shared.pools.types.iter();
        types.map(|one| one.adapter.description().clone()).collect()
    }

    /// What [`Url::parse`] needs to read a URL as this broker does.
    pub fn url_syntaxes(&self) -> Vec<UrlSyntax> {
        self.0.shared.pools.syntaxes.clone()
    }

    /// The [servers](crate::Adapter::servers) of a URL that was read by
    /// [`url_syntaxes`](Self::url_syntaxes), for a resource with or
    /// [without](crate::Resource::without_environment) the environment. It connects to none.
    ///
    /// # Errors
    ///
    /// If no adapter takes the URL.
    pub fn servers(&self, url: &Url, with_environment: bool) -> Result<Vec<Server>> {
        self.0.shared.pools.servers(url, with_environment)
    }

    /// What the target's adapter states about itself. It needs no connection.
    pub async fn describe(&self, target: &str) -> Result<Description> {
        let route = self.route(target).await?;
        Ok(route.pool().adapter.description().clone())
    }

    /// Whether a scope's work on the target can be rolled back. It needs no connection.
    pub async fn transaction_level(&self, target: &str) -> Result<TransactionLevel> {
        Ok(self.route(target).await?.pool().spec().transaction_level())
    }

    /// Whether `request`, as a get, may take away what it reads. It needs no connection.
    pub async fn consumes(&self, target: &str, request: Request) -> Result<bool> {
        Ok(self.route(target).await?.pool().adapter.consumes(&request))
    }

    /// [`Pool::health`](crate::Pool::health) for a target of any type, to answer a readiness probe.
    /// If the evidence is over two seconds old, it waits up to half a second for a ping.
    ///
    /// ```
    /// # use tollgate_actors::{Broker, Result};
    /// # async fn example(broker: Broker) -> Result<()> {
    /// let status = if broker.health("orders").await?.is_healthy() { 200 } else { 503 };
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// Only for a target that leads to no pool. A server that is down is an answer.
    pub async fn health(&self, target: &str) -> Result<Health> {
        Ok(self.route(target).await?.pool().probed_health().await)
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
