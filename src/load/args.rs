//! The flags of `tollgate load`.

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::RangedU64ValueParser;

use super::fault::Kind;
use super::gates::ErrorLimit;
use super::script::{Weighted, definition};
use super::stage::Stage;
use super::sweep::Sizes;

/// The most callers, and the largest pool.
pub(super) const MOST: usize = 1_000_000;

const LONGEST: Duration = Duration::from_secs(365 * 24 * 3600);

const EXAMPLES: &str = "\
Examples:
  tollgate load
  tollgate load postgres://app@localhost/orders --compare
  tollgate load orders 'select * from item where id = $1' --args-from ids.jsonl
  tollgate load redis://localhost 'incr hits' --put --requests 100000
  tollgate load orders --script checkout.sql@1 --script browse.sql@9 --define scale=10
  tollgate load orders --stage 30s:0..2000/s --stage 1m:2000/s
  tollgate load orders --rate 2000 --duration 30s --max-p99 20ms --json
  tollgate load --config tenants.toml --skew --each 'select 1'
  tollgate load orders --sweep 2..32 --html sweep.html
  tollgate load orders --fault cut --rate 1000

Exit status: 0 if the first run passes its gates, 1 if not, 2 for bad usage or settings.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES, group = clap::ArgGroup::new("work").args(["what", "each"]))]
pub struct Args {
    /// A resource's name or a URL [default: every resource of --config FILE; without that flag, a
    /// temporary SQLite database with --compare]
    pub(super) target: Option<String>,

    /// A query or command, in the target's own language [default: a harmless ping]
    pub(super) what: Option<String>,

    /// With --config and no TARGET: the query or command for every resource
    #[arg(long, value_name = "WHAT", conflicts_with = "target")]
    pub(super) each: Option<String>,

    /// An argument of WHAT; repeat for more
    #[arg(long, value_name = "V", requires = "work", allow_hyphen_values = true)]
    pub(super) arg: Vec<String>,

    /// Take each request's arguments from a file: one JSON array per request, cycled
    #[arg(long, value_name = "FILE", requires = "work", conflicts_with = "arg")]
    #[arg(value_parser = crate::shell::usage::file())]
    pub(super) args_from: Option<PathBuf>,

    /// Send WHAT as a write
    #[arg(long, requires = "work")]
    pub(super) put: bool,

    /// Allow a get that takes away what it reads, such as a queue's; that data is thrown away
    #[arg(long, requires = "work", conflicts_with = "put")]
    pub(super) consume: bool,

    #[command(flatten)]
    pub(super) scripts: ScriptArgs,

    /// How many callers make requests at once [default: 64]
    #[arg(long, value_name = "N", value_parser = up_to_a_million())]
    #[arg(help_heading = "Load")]
    pub(super) concurrency: Option<usize>,

    /// Start requests for this long, such as 30s [default: 10s; 3s for --sweep or the
    /// temporary database]
    #[arg(long, value_name = "TIME", value_parser = some_time, help_heading = "Load")]
    pub(super) duration: Option<Duration>,

    /// Make exactly this many requests
    #[arg(long, value_name = "N", value_parser = some_requests, conflicts_with = "duration")]
    #[arg(help_heading = "Load")]
    pub(super) requests: Option<u64>,

    /// Start this many requests a second, and count latency from each one's intended start
    #[arg(long, value_name = "N", value_parser = rate, help_heading = "Load")]
    pub(super) rate: Option<f64>,

    /// Change the load over time: callers, as in 30s:64 or 30s:1..64, or a rate, as in 30s:500/s or
    /// 30s:0..500/s; repeat for more
    #[arg(long, value_name = "TIME:LEVEL", value_parser = Stage::parse, help_heading = "Load")]
    #[arg(conflicts_with_all = ["duration", "requests", "rate", "sweep"])]
    pub(super) stage: Vec<Stage>,

    /// Run for this long first, without measuring
    #[arg(long, value_name = "TIME", value_parser = time, help_heading = "Load")]
    pub(super) warmup: Option<Duration>,

    /// Keep each request's connection and its locks for this much longer, such as 5ms
    #[arg(long, value_name = "TIME", value_parser = time, help_heading = "Load")]
    pub(super) hold: Option<Duration>,

    /// The most connections [default: the target's `max`, or 10]
    #[arg(long, value_name = "N", value_parser = up_to_a_million(), help_heading = "Load")]
    pub(super) max: Option<usize>,

    /// With --config and no TARGET: favour the file's first resources by Zipf's law, with this
    /// exponent or else 1 [default: spread evenly]
    #[arg(long, value_name = "S", value_parser = skew, num_args = 0..=1)]
    #[arg(
        default_missing_value = "1",
        conflicts_with = "target",
        help_heading = "Load"
    )]
    pub(super) skew: Option<f64>,

    /// Try these pool sizes, such as 2..32 or 5,10,20, or else 1..64, and recommend one
    #[arg(long, value_name = "SIZES", value_parser = Sizes::parse, help_heading = "Load")]
    #[arg(conflicts_with_all = ["max", "compare", "fault"])]
    pub(super) sweep: Option<Option<Sizes>>,

    /// Try each size this often [default: 3, and up to 6 for a close call; 1 with --requests]
    #[arg(long, value_name = "N", requires = "sweep", help_heading = "Load")]
    #[arg(value_parser = RangedU64ValueParser::<usize>::new().range(1..=100))]
    pub(super) rounds: Option<usize>,

    #[command(flatten)]
    pub(super) fault: FaultArgs,

    /// Repeat the work with sharing off, if requests shared connections, and with pooling off
    #[arg(long, help_heading = "Output")]
    pub(super) compare: bool,

    /// Print the report as JSON
    #[arg(long, help_heading = "Output")]
    pub(super) json: bool,

    /// Also write the report as one HTML file, with plots over time
    #[arg(long, value_name = "FILE", value_parser = crate::shell::usage::file())]
    #[arg(help_heading = "Output")]
    pub(super) html: Option<PathBuf>,

    /// Serve /metrics during the run, such as at 127.0.0.1:9464
    #[arg(
        long = "metrics-listen",
        value_name = "HOST:PORT",
        help_heading = "Output"
    )]
    pub(super) metrics: Option<String>,

    #[command(flatten)]
    pub(super) gates: GateArgs,
}

#[derive(clap::Args)]
pub(super) struct ScriptArgs {
    /// Run a script in pgbench's format as each request; repeat for a mix
    #[arg(long, value_name = "FILE[@WEIGHT]", value_parser = Weighted::parse, help_heading = "Scripts")]
    #[arg(conflicts_with_all = ["work", "hold"], num_args = 1..)]
    pub(super) script: Vec<Weighted>,

    /// Set a variable of the scripts; repeat for more
    #[arg(long, value_name = "NAME=VALUE", value_parser = definition, requires = "script")]
    #[arg(help_heading = "Scripts")]
    pub(super) define: Vec<(String, String)>,

    /// How variables get into SQL
    #[arg(long, value_name = "NAME", default_value = "auto", ignore_case = true)]
    #[arg(requires = "script", help_heading = "Scripts")]
    pub(super) protocol: Protocol,

    /// Draw the same random numbers in each run of the command [default: new ones]
    #[arg(long, value_name = "N", requires = "script", help_heading = "Scripts")]
    pub(super) seed: Option<u64>,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum Protocol {
    /// As arguments of prepared statements, where they then mean what a literal would
    Auto,
    /// As arguments whose types the server infers, as with pgbench's --protocol prepared
    #[value(alias = "extended")]
    Prepared,
    /// Written into each statement's text
    Simple,
}

#[derive(clap::Args)]
pub(super) struct FaultArgs {
    /// Connect through a relay on loopback, which does this in the middle of the run
    #[arg(long, value_name = "KIND", ignore_case = true, help_heading = "Fault")]
    #[arg(conflicts_with = "requests")]
    pub(super) fault: Option<Kind>,

    /// How long the fault lasts [default: a third of --duration]
    #[arg(long, value_name = "TIME", value_parser = some_time, help_heading = "Fault")]
    #[arg(requires = "fault", conflicts_with_all = ["requests", "sweep"])]
    pub(super) fault_for: Option<Duration>,

    /// What --fault slow adds to each round trip [default: 100ms]
    #[arg(long, value_name = "TIME", value_parser = some_time, help_heading = "Fault")]
    #[arg(requires = "fault", conflicts_with_all = ["requests", "sweep"])]
    pub(super) fault_delay: Option<Duration>,
}

#[derive(clap::Args)]
pub(super) struct GateArgs {
    /// Exit 1 if more requests than this fail, such as 10 or 0.5% [default: 0; no limit with --fault]
    #[arg(long, value_name = "N", value_parser = ErrorLimit::parse, help_heading = "Gates")]
    pub(super) max_errors: Option<ErrorLimit>,

    /// Exit 1 if the 99th percentile of latency is above this, such as 20ms
    #[arg(long, value_name = "TIME", value_parser = some_time, help_heading = "Gates")]
    pub(super) max_p99: Option<Duration>,

    /// Exit 1 if fewer requests than this succeed a second
    #[arg(long, value_name = "N", value_parser = least_rate, help_heading = "Gates")]
    pub(super) min_rate: Option<f64>,

    /// Exit 1 if throughput or latency is worse than in this --json report, beyond the noise
    #[arg(long, value_name = "FILE", value_parser = crate::shell::usage::file())]
    #[arg(help_heading = "Gates")]
    pub(super) baseline: Option<PathBuf>,
}

fn up_to_a_million() -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..=MOST as u64)
}

fn some_requests(text: &str) -> Result<u64, &'static str> {
    let count = text.parse().ok().filter(|count| *count > 0);
    count.ok_or("it must be a whole number above 0")
}

fn time(text: &str) -> Result<Duration, String> {
    match humantime::parse_duration(text) {
        Ok(time) if time > LONGEST => Err("it must be at most 365 days".into()),
        Ok(time) => Ok(time),
        Err(_) => Err("it must be a time with its unit, such as 500ms, 5s or 10m".into()),
    }
}

pub(super) fn some_time(text: &str) -> Result<Duration, String> {
    let some = Some(time(text)?).filter(|time| !time.is_zero());
    some.ok_or_else(|| "it must be above 0".into())
}

fn rate(text: &str) -> Result<f64, &'static str> {
    let rate = text.parse().ok().filter(|n| (0.001..=1e9).contains(n));
    rate.ok_or("it must be a number of requests a second, from 0.001 to 1000000000")
}

fn skew(text: &str) -> Result<f64, &'static str> {
    let skew = text.parse().ok().filter(|n| (0.0..=10.0).contains(n));
    skew.ok_or("it must be Zipf's exponent, from 0 to 10, such as 0.8")
}

fn least_rate(text: &str) -> Result<f64, &'static str> {
    let rate = text.parse().ok().filter(|n| (0.0..=f64::MAX).contains(n));
    rate.ok_or("it must be a number of requests a second, 0 or more")
}
