//! An adapter whose connections show what the settings gave them.

use tollgate::adapter::{Address, ConnectContext, Parameter, ParameterKind, Place};
use tollgate::config::{Config, Reader};
use tollgate::{Adapter, BoxError, Broker, Result};

pub struct Probe;

#[derive(Debug)]
pub struct Seen {
    pub url: String,
    pub colour: Option<String>,
    pub password: Option<String>,
    pub statements: Vec<String>,
}

impl Adapter for Probe {
    const NAME: &'static str = "probe";
    const PARAMETERS: &'static [Parameter] = &[Parameter::new(
        "colour",
        Place::Setting,
        ParameterKind::Text,
    )];

    type Params = (String, Option<String>);
    type Connection = Seen;

    fn parse(&self, address: &Address<'_>) -> Result<Self::Params, BoxError> {
        Ok((
            address.url().into(),
            address.option("colour").map(Into::into),
        ))
    }

    async fn connect(&self, context: &ConnectContext<'_, Self::Params>) -> Result<Seen, BoxError> {
        let (url, colour) = context.params().clone();
        if url == "probe:down" {
            return Err("it is down".into());
        }
        Ok(Seen {
            url,
            colour,
            password: context.password().map(Into::into),
            statements: Vec::new(),
        })
    }

    async fn ping(&self, _: &mut Seen) -> Result<(), BoxError> {
        Ok(())
    }

    async fn execute(&self, seen: &mut Seen, statement: &str) -> Result<(), BoxError> {
        seen.statements.push(statement.into());
        Ok(())
    }
}

pub fn reader() -> Reader {
    Reader::new().with_type::<Probe>()
}

pub async fn start(config: Config) -> Result<Broker> {
    let started = config.builder()?.adapter(Probe).start().await;
    started.map_err(|error| config.locate(error))
}

pub async fn open(text: &str) -> Result<Broker> {
    start(reader().parse(text)?).await
}
