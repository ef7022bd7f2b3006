//! What users and adapters see: the adapter's traits, URLs, errors, values, settings and statistics.

/// Implements `Debug` with these fields only, since any other may hold a secret.
macro_rules! partial_debug {
    ($name:ident $(<$life:lifetime $(, $generic:ident)?>)? $(: $($field:ident),+)?) => {
        impl<$($($generic)?)?> std::fmt::Debug for $name $(<$life $(, $generic)?>)? {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_struct(stringify!($name))
                    $($(.field(stringify!($field), &self.$field))+)?
                    .finish_non_exhaustive()
            }
        }
    };
}

pub mod adapter;
pub(crate) mod call;
pub(crate) mod data;
pub(crate) mod error;
pub(crate) mod guard;
pub(crate) mod limits;
pub mod names;
pub(crate) mod notice;
pub(crate) mod params;
mod redact;
pub(crate) mod resource;
pub(crate) mod settings;
pub(crate) mod stats;
pub(crate) mod transaction;
pub(crate) mod url;
pub(crate) mod wait;
