//! Sending mail through an SMTP server.
//!
//! A put names the recipients, takes its headers as metadata, and sends one message. There is no
//! get.
//!
//! ```no_run
//! use tollgate::smtp::Smtp;
//! use tollgate::{Broker, Record, Request, Resource, Value};
//!
//! # async fn example() -> Result<(), tollgate::BoxError> {
//! let mail = Resource::new("smtp://mail.internal").option("from", "Shop <shop@example.com>");
//! let broker = Broker::builder().adapter(Smtp::default()).resource("mail", mail).start().await?;
//!
//! let note = Request::new("ann@example.com").meta("subject", "Shipped").body("It is on its way.");
//! broker.put("mail", note).await?;
//!
//! let invoice = Record::new().with("name", "invoice.pdf").with("bytes", std::fs::read("7.pdf")?);
//! let parts = Record::new()
//!     .with("html", "<p>Thank you.</p>")
//!     .with("attachments", vec![Value::from(invoice)]);
//! broker.put("mail", Request::new("Ann <ann@example.com>").body(parts)).await?;
//! # Ok(()) }
//! ```

mod connection;
mod content;
mod failure;
#[cfg(feature = "_fuzz")]
pub(super) mod fuzz;
mod greeting;
mod heading;
mod mailbox;
mod params;
mod wire;

pub use connection::Connection;
pub use failure::Refusal;
pub use params::Params;

use self::content::Shape;
use self::heading::Heading;
use crate::adapter::{
    Address, BoxFuture, Condition, ConnectContext, Encryption, Model, Parameter, Put, ReplyWriter,
    Server, Service,
};
use crate::adapters::text::bad_request;
use crate::{Adapter, BoxError, Request};

/// The adapter for `smtp://` and `smtps://` URLs.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Smtp {}

impl Adapter for Smtp {
    const NAME: &'static str = "smtp";
    const MODEL: Model = Model::Service(Service::PLAIN);
    const DELIVERY_METADATA: &'static [(&'static str, &'static str)] = &[("message-id", "{id}@")];
    const SCHEMES: &'static [&'static str] = &["smtp", "smtps"];
    const PARAMETERS: &'static [Parameter] = params::PARAMETERS;

    type Params = Params;
    type Connection = Connection;

    fn parse(&self, address: &Address<'_>) -> Result<Params, BoxError> {
        Ok(Params::parse(address)?)
    }

    fn servers(&self, params: &Params) -> Vec<Server> {
        params.endpoint.servers()
    }

    async fn connect(&self, context: &ConnectContext<'_, Params>) -> Result<Connection, BoxError> {
        Ok(Connection::open(context.params(), context.password()).await?)
    }

    async fn ping(&self, connection: &mut Connection) -> Result<(), BoxError> {
        Ok(connection.ping().await?)
    }

    async fn disconnect(&self, connection: Connection) {
        connection.close().await;
    }

    async fn reset(&self, connection: &mut Connection) -> Result<(), BoxError> {
        Ok(connection.reset().await?)
    }

    fn inspect(&self, connection: &mut Connection) -> Condition {
        connection.condition()
    }

    async fn server_version(
        &self,
        connection: &mut Connection,
    ) -> Result<Option<String>, BoxError> {
        Ok(connection.software())
    }

    fn encryption(&self, _: &Params, connection: &Connection) -> Option<Encryption> {
        Some(connection.session.encryption)
    }

    fn as_put(&self) -> Option<&dyn Put<Connection>> {
        Some(self)
    }
}

impl Put<Connection> for Smtp {
    fn put<'a>(
        &'a self,
        connection: &'a mut Connection,
        request: &'a mut Request,
        reply: &'a ReplyWriter,
    ) -> BoxFuture<'a, Result<(), BoxError>> {
        Box::pin(async move {
            if !request.arguments().is_empty() || !request.key_columns().is_empty() {
                let cause = "a mail takes no arguments and no key; give its headers as metadata";
                return Err(bad_request(cause).into());
            }
            let mut fields = connection.defaults.clone();
            fields.extend(heading::fields(request.metadata())?);
            let shape = Shape::take(&mut fields)?;
            let heading = Heading::new(request.what(), fields)?;

            // The body is taken only after the envelope has got through, so that the broker can
            // repeat a put that met a dead connection.
            let progress = || reply.progress();
            connection.begin(&heading.envelope, false, progress).await?;
            let content = shape.read(request.take_body()).await?;
            let message = content.add_to(heading.message).write_to_vec()?;
            reply.set_meta("reply", connection.deliver(&message, progress).await?);
            reply.set_meta("message-id", heading.id);
            Ok(())
        })
    }
}
