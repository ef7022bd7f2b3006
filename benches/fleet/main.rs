//! A budget that brokers share: how soon it follows demand, what that gains, and what it asks of
//! etcd. `docs/internals/fleet.md` has the method and the results.

#[path = "../common/mod.rs"]
mod common;
mod crowd;
mod five;
#[path = "../../tests/fleet/model.rs"]
mod model;
#[path = "../common/pools.rs"]
mod pools;
#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../../tests/serve/server.rs"]
mod server;
mod simulated;
#[path = "../../tests/fleet/site.rs"]
mod site;

use std::process::ExitCode;

use common::Options;

fn report(options: &Options, figures: serde_json::Value, text: String) {
    match options.json {
        true => println!("{figures}"),
        false => println!("{text}"),
    }
}

fn main() -> ExitCode {
    let options = Options::parse(&["five", "crowd", "simulated"], 10);
    let runtime = common::runtime();
    let met = !options.wants("five") || runtime.block_on(five::run(&options));
    if options.wants("crowd") {
        runtime.block_on(crowd::run(&options));
    }
    if options.wants("simulated") {
        simulated::run(&options);
    }
    ExitCode::from(u8::from(!met))
}
