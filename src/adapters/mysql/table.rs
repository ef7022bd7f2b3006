//! What the server says about a table.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::sync::Arc;
use std::time::{Duration, Instant};

use mysql_async::Row;
use mysql_async::prelude::Queryable;

use super::name::{Literal, Name};
use super::value::{Target, text};
use super::{Connection, failure};
use crate::adapters::sql::{find_column, refused};
use crate::{ErrorKind, Result};

pub(super) struct Column {
    pub(super) name: String,
    /// As it would be declared: `decimal(10,2) unsigned`.
    pub(super) declared: String,
    pub(super) target: Target,
    pub(super) nullable: bool,
    /// The words of `SHOW COLUMNS`, such as `auto_increment`, in upper case.
    extra: String,
}

impl Column {
    /// From the rows of `SHOW COLUMNS`.
    pub(super) async fn all(
        connection: &mut Connection,
        name: &Name,
        rows: &[Row],
    ) -> Result<Vec<Self>> {
        let mut columns = Vec::from_iter(rows.iter().map(Self::new));
        let may_be_json = |column: &Self| column.declared == "longtext";
        if connection.server.is_mariadb() && columns.iter().any(may_be_json) {
            let checked = json_columns(connection, name).await?;
            for column in &mut columns {
                if may_be_json(column) && checked.contains(&column.name) {
                    column.target = Target::JSON_AS_TEXT;
                }
            }
        }
        Ok(columns)
    }

    fn new(row: &Row) -> Self {
        let declared = text(row, 1);
        Self {
            name: text(row, 0),
            target: Target::of(&declared),
            declared,
            nullable: text(row, 2) == "YES",
            extra: text(row, 5).to_ascii_uppercase(),
        }
    }

    /// `DEFAULT_GENERATED` is only a default that is an expression.
    pub(super) fn is_generated(&self) -> bool {
        (self.extra.split([' ', ','])).any(|word| word == "GENERATED")
    }

    pub(super) fn is_invisible(&self) -> bool {
        self.extra.contains("INVISIBLE")
    }

    pub(super) fn is_numbered(&self) -> bool {
        self.extra.contains("AUTO_INCREMENT")
    }
}

fn database_of(name: &Name) -> String {
    (name.database.as_deref())
        .map_or_else(|| "DATABASE()".to_owned(), |name| Literal(name).to_string())
}

/// In MariaDB, `JSON` is long text with a check.
pub(super) async fn json_columns(connection: &mut Connection, name: &Name) -> Result<Vec<String>> {
    let sql = format!(
        "SELECT check_clause FROM information_schema.check_constraints \
         WHERE constraint_schema = {} AND table_name = {}",
        database_of(name),
        Literal(&name.table),
    );
    let column = |row: &Row| {
        let clause = text(row, 0);
        Some(Name::parse(clause.strip_prefix("json_valid(")?.strip_suffix(')')?)?.table)
    };
    let checks = connection.sets_if_allowed(&sql).await?;
    Ok(checks.iter().flatten().filter_map(column).collect())
}

/// A table that is fit for a put of records.
pub(super) struct Table {
    pub(super) name: Name,
    pub(super) columns: Vec<Column>,
    /// The columns to upsert on, by their own names.
    pub(super) key: Vec<String>,
}

/// The tables of a connection's last puts. Describing one costs the server several inserts' time.
#[derive(Default)]
pub(super) struct Recent(Vec<Arc<Described>>);

pub(super) struct Described {
    pub(super) table: Arc<Table>,
    key: Vec<String>,
    /// The columns of `SELECT *` just before.
    shape: Arc<[mysql_async::Column]>,
    at: Instant,
}

/// A description is used again while the table's shape is the same, and for this long, since the
/// shape shows neither the engine nor every index.
const TRUSTED_FOR: Duration = Duration::from_secs(1);
const MOST_RECENT: usize = 16;

impl Described {
    fn is_of(&self, name: &Name, key: &[String]) -> bool {
        self.table.name == *name && self.key == key
    }

    pub(super) fn is_fresh(&self) -> bool {
        self.at.elapsed() < TRUSTED_FOR
    }

    /// Asks whether the table's shape is still this one.
    pub(super) async fn holds(&self, connection: &mut Connection) -> Result<bool> {
        Ok(shape(connection, &self.table.name).await?.as_ref() == Some(&self.shape))
    }
}

impl Recent {
    pub(super) fn find(&self, name: &Name, key: &[String]) -> Option<Arc<Described>> {
        self.0.iter().find(|one| one.is_of(name, key)).cloned()
    }

    pub(super) fn forget(&mut self, name: &Name, key: &[String]) {
        self.0.retain(|one| !one.is_of(name, key));
    }
}

/// `None` for a user who may not read the table.
async fn shape(
    connection: &mut Connection,
    name: &Name,
) -> Result<Option<Arc<[mysql_async::Column]>>> {
    let look = async {
        let statement = connection
            .prepare(&format!("SELECT * FROM {name} LIMIT 0"))
            .await?;
        let result = connection.conn.exec_iter(statement, ()).await?;
        let columns = result.columns();
        result.drop_result().await.map(|()| columns)
    };
    match look.await {
        Err(mysql_async::Error::Server(report)) if failure::is_denied(report.code) => Ok(None),
        shape => shape.map_err(|error| connection.failure(ErrorKind::Connection, error)),
    }
}

impl Table {
    pub(super) async fn of(
        connection: &mut Connection,
        name: Name,
        key: &[String],
    ) -> Result<Arc<Self>> {
        if connection.reconfigured {
            return Ok(Arc::new(Self::read(connection, name, key).await?));
        }
        let (shape, at) = (shape(connection, &name).await?, Instant::now());
        if let Some(known) = connection.tables.find(&name, key)
            && known.is_fresh()
            && Some(&known.shape) == shape.as_ref()
        {
            return Ok(known.table.clone());
        }
        connection.tables.forget(&name, key);
        let table = Arc::new(Self::read(connection, name, key).await?);
        let hides = |column: &Column| column.is_generated() || column.is_invisible();
        if let Some(shape) = shape
            && !table.columns.iter().any(hides)
        {
            let (recent, table, key) = (&mut connection.tables.0, table.clone(), key.to_vec());
            let described = Described {
                table,
                key,
                shape,
                at,
            };
            recent.insert(0, Arc::new(described));
            recent.truncate(MOST_RECENT);
        }
        Ok(table)
    }

    async fn read(connection: &mut Connection, name: Name, key: &[String]) -> Result<Self> {
        let database = database_of(&name);
        let mut sql = format!(
            "SHOW COLUMNS FROM {name}; \
             SELECT IFNULL(engine, '') FROM information_schema.tables \
             WHERE table_schema = {database} AND table_name = {} AND (table_type = 'VIEW' OR engine IN \
             (SELECT engine FROM information_schema.engines WHERE transactions = 'NO'))",
            Literal(&name.table),
        );
        if !key.is_empty() {
            let _ = write!(sql, "; SHOW INDEX FROM {name}");
        }
        let mut sets = connection.sets(&sql).await?.into_iter();
        let [columns, unfit_engine, indexes] = [(); 3].map(|()| sets.next().unwrap_or_default());
        if let Some(engine) = unfit_engine.first().map(|row| text(row, 0)) {
            let cause = match &*engine {
                "" => "a view, whose table may be unable to".to_owned(),
                engine => format!("a {engine} table, which cannot"),
            };
            return Err(refused(format!(
                "{name} is {cause} roll back, so a put of records could not be all or nothing; put \
                 an INSERT statement"
            )));
        }
        let mut table = Self {
            columns: Column::all(connection, &name, &columns).await?,
            name,
            key: Vec::new(),
        };
        let own_name = |name: &String| match table.column(name) {
            Ok(place) => Ok(table.columns[place].name.clone()),
            Err(fault) => Err(refused(format!("the key: {fault}"))),
        };
        table.key = key.iter().map(own_name).collect::<Result<_>>()?;
        table.check_key(&indexes)?;
        Ok(table)
    }

    /// Without an index, an upsert would only ever insert.
    fn check_key(&self, indexes: &[Row]) -> Result<()> {
        let mut unique = BTreeMap::<_, BTreeSet<_>>::new();
        for part in indexes.iter().filter(|part| text(part, 1) == "0") {
            let columns = unique.entry(text(part, 2)).or_default();
            columns.insert(text(part, 4));
        }
        let key: BTreeSet<_> = self.key.iter().cloned().collect();
        if key.is_empty() || unique.values().any(|columns| *columns == key) {
            return Ok(());
        }
        let (name, key) = (&self.name, self.key.join(", "));
        Err(refused(format!(
            "the key: {name} has no unique index on exactly ({key})"
        )))
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &str> + Clone {
        self.columns.iter().map(|column| column.name.as_str())
    }

    /// The place of the column for a field.
    pub(super) fn column(&self, name: &str) -> Result<usize, String> {
        find_column(&self.name, self.names(), name)
    }
}
