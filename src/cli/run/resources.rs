//! The resources that some flows use, in the settings file and in a server's store.

use std::collections::BTreeMap;

use crate::BrokerBuilder;
use crate::cli::{Failure, Settings, target};
use crate::config::Config;
use crate::flow::Flow;
use crate::registry::directory::{Snapshot, Stored};

/// By the name that the flows give each, with `None` for one of the file.
#[derive(PartialEq)]
pub(super) struct Resources(BTreeMap<String, Option<Stored>>);

impl Resources {
    pub(super) fn find(
        settings: &Settings,
        config: &Config,
        flows: &[Flow],
    ) -> Result<Self, Failure> {
        let needs_store = flows
            .iter()
            .flat_map(Flow::resources)
            .any(|name| !config.declares(name));
        let store = if needs_store {
            settings.store()?
        } else {
            Snapshot::default()
        };
        Self::in_store(&store, config, flows)
    }

    fn in_store(store: &Snapshot, config: &Config, flows: &[Flow]) -> Result<Self, Failure> {
        let mut all = BTreeMap::new();
        for (flow, name) in flows
            .iter()
            .flat_map(|flow| flow.resources().into_iter().map(move |name| (flow, name)))
        {
            let fault = |cause: String| Failure::failed(format!("{}: {cause}", flow.name()));
            let stored = (!config.declares(name)).then(|| {
                (store.find(name, &flow.owners))
                    .unwrap_or_else(|| Err(format!("no resource is named `{name}` any more")))
            });
            let stored = stored.transpose().map_err(fault)?;
            if all
                .insert(name.to_owned(), stored.clone())
                .is_some_and(|other| other != stored)
            {
                return Err(fault(format!(
                    "by its `owners`, `{name}` is another resource than for an earlier flow; run it alone"
                )));
            }
        }
        Ok(Self(all))
    }

    /// A store that cannot be read just now tells of no change.
    pub(super) fn have_moved(&self, settings: &Settings, config: &Config, flows: &[Flow]) -> bool {
        self.0.values().any(Option::is_some)
            && (settings.store()).is_ok_and(|store| {
                !Self::in_store(&store, config, flows).is_ok_and(|now| now == *self)
            })
    }

    pub(super) fn builder(
        &self,
        settings: &Settings,
        config: &Config,
    ) -> Result<BrokerBuilder, Failure> {
        self.0
            .iter()
            .try_fold(config.base_builder(), |builder, (name, stored)| {
                let resource = match stored {
                    Some(stored) => stored.resource(&settings.reader, name, |url| {
                        Ok::<_, Failure>(url.to_owned())
                    })?,
                    None => config.resource(name)?,
                };
                Ok(builder.resource(name, resource.settings(target::frugal())))
            })
    }
}
