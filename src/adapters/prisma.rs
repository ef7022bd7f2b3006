//! The options of a URL with which Prisma sizes its pool. The broker applies them.

use crate::adapter::ParameterKind::Integer;
use crate::adapter::{Parameter, Place, Role};

pub(super) const CONNECTION_LIMIT: Parameter =
    Parameter::new("connection_limit", Place::Query, Integer)
        .role(Role::Max)
        .about("Prisma's way to say `max`.");
pub(super) const POOL_TIMEOUT: Parameter = Parameter::new("pool_timeout", Place::Query, Integer)
    .role(Role::WaitSeconds)
    .about("Prisma's way to say `wait_timeout`, in seconds; 0 is a day.");
