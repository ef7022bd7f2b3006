//! The engine's tests. They run in virtual time against one scripted adapter, and live inside the
//! crate because some of them kill actors.

mod fake;
mod fake_pipeline;
mod rig;

mod budgets;
mod changes;
mod cleaning;
mod connecting;
mod events;
mod expiry;
mod explaining;
mod health;
mod inspecting;
mod interleavings;
mod leasing;
mod logging;
mod metrics;
mod model;
mod outages;
mod overload;
mod probes;
mod promises;
mod requests;
mod routing;
mod scopes;
mod sessions;
mod settings;
mod shares;
mod sharing;
mod shutdown;
mod supervision;
mod tenants;
mod threads;
mod trouble;
