//! The part of the conformance kit that is the same for every type of file store.

use std::fs;
use std::path::Path;

use tollgate::conformance::Kit;
use tollgate::{Item, Request, Resource};

use crate::Type;
use crate::files::put;

pub fn kit(root: &Path, resource: Resource) -> Kit<'_, Type> {
    Kit::new(Type::default(), resource)
        .get(
            async |n| {
                fs::write(root.join(format!("get-{n}")), n.to_string()).unwrap();
                Request::new(format!("get-{n}"))
            },
            |n, reply| reply == [Item::Bytes(n.to_string().into())],
        )
        .put(
            async |n| put(&format!("put-{n}"), n.to_string()),
            async |n| {
                let stored = fs::read_to_string(root.join(format!("put-{n}")));
                stored.is_ok_and(|text| text == n.to_string())
            },
        )
}

/// Requires that no call which the kit cancelled has left a temporary file.
pub fn assert_tidy(root: &Path) {
    for entry in fs::read_dir(root).unwrap() {
        let name = entry.unwrap().file_name().into_string().unwrap();
        assert!(!name.starts_with('.'), "{name} is left");
    }
}
