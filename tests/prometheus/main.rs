//! `tollgate::prometheus`, as a scraper sees it.

mod fixture;
mod scrape;
mod server;
