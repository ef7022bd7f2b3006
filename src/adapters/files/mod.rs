//! What `file`, `ftp` and `sftp` share: get, put, scopes and the catalog, over the few operations
//! of a [`Store`].
//!
//! An adapter keeps a [`Session`] in its connection, and answers `as_get`, `as_put`, `as_transact`
//! and `as_catalog` with [`Files`].

mod aside;
mod catalog;
mod consuming;
mod download;
#[cfg(feature = "_fuzz")]
pub(super) mod fuzz;
mod path;
mod rules;
mod session;
mod settling;
mod store;
mod upload;

pub(crate) use self::download::Download;
pub(crate) use self::path::FilePath;
pub(crate) use self::rules::{AFTER, LINGER, MOVE_TO, OVERWRITE, Rules};
pub(crate) use self::session::Session;
pub(crate) use self::store::{
    CHUNK, Entry, Fault, Kind, Listing, OpenFiles, Stat, Store, Writer, mode_for_another_group,
};
pub(crate) use self::upload::Upload;
use crate::adapter::{BoxFuture, Catalog, CatalogItem, Get, Put, ReplyWriter, Transact};
use crate::{BoxError, Record, Request};

/// An adapter's connection.
pub(crate) trait HasSession: Send {
    type Store: Store;

    fn session(&mut self) -> &mut Session<Self::Store>;
}

/// Serves any connection that [has a session](HasSession).
pub(crate) struct Files;

type Done<'a, T = ()> = BoxFuture<'a, Result<T, BoxError>>;

impl<C: HasSession> Get<C> for Files {
    fn get<'a>(&'a self, on: &'a mut C, get: &'a mut Request, reply: &'a ReplyWriter) -> Done<'a> {
        Box::pin(async { Ok(on.session().get(get, reply).await?) })
    }
}

impl<C: HasSession> Put<C> for Files {
    fn put<'a>(&'a self, on: &'a mut C, put: &'a mut Request, reply: &'a ReplyWriter) -> Done<'a> {
        Box::pin(async { Ok(on.session().put(put, reply).await?) })
    }
}

impl<C: HasSession> Transact<C> for Files {
    fn begin<'a>(&'a self, on: &'a mut C) -> Done<'a> {
        on.session().begin();
        Box::pin(async { Ok(()) })
    }

    fn commit<'a>(&'a self, on: &'a mut C) -> Done<'a> {
        Box::pin(async { Ok(on.session().commit().await?) })
    }

    fn acknowledges(&self) -> bool {
        true
    }

    fn acknowledge<'a>(&'a self, on: &'a mut C) -> Done<'a> {
        Box::pin(async { Ok(on.session().acknowledge().await?) })
    }

    fn rollback<'a>(&'a self, on: &'a mut C) -> Done<'a> {
        Box::pin(async { Ok(on.session().roll_back().await?) })
    }
}

impl<C: HasSession> Catalog<C> for Files {
    fn list<'a>(&'a self, on: &'a mut C) -> Done<'a, Vec<CatalogItem>> {
        Box::pin(async { Ok(catalog::items(&mut on.session().store).await?) })
    }

    fn schema<'a>(&'a self, on: &'a mut C, name: &'a str) -> Done<'a, Record> {
        Box::pin(async { Ok(catalog::schema(&mut on.session().store, name).await?) })
    }
}
