// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Converts the structs of `efa_wire` and `mana_wire` to JSON for the trace.

use efa_wire::inspect::{Inspect, Value as Field, Visitor};
use serde_json::{Map, Value};
use std::{fmt::Display, net::Ipv6Addr};

/// A code's name in lower case, or its number if it has none.
pub(crate) fn code_name(name: Option<&str>, number: impl Display) -> String {
    name.map_or_else(|| number.to_string(), str::to_lowercase)
}

/// An object with every field of `layout`. Reserved fields appear only if they are set.
pub(crate) fn describe(layout: &dyn Inspect) -> Value {
    let mut object = Object::default();
    layout.inspect("", &mut object);
    object.0.remove("").unwrap_or_default()
}

#[derive(Default)]
struct Object(Map<String, Value>);

impl Visitor for Object {
    fn field(&mut self, name: &'static str, field: Field<'_>) {
        let value = match field {
            Field::Flag(flag) => flag.into(),
            Field::Number(number) => number.into(),
            Field::Code(number, code) => code_name(code, number).into(),
            Field::Reserved(bytes) if bytes.iter().all(|&byte| byte == 0) => return,
            Field::Bytes(bytes) | Field::Reserved(bytes) => text(name, bytes).into(),
        };
        self.0.insert(name.into(), value);
    }

    fn group(&mut self, name: &'static str, members: &dyn Fn(&mut dyn Visitor)) {
        let mut object = Self::default();
        members(&mut object);
        self.0.insert(name.into(), object.0.into());
    }

    fn list(&mut self, name: &'static str, elements: &dyn Fn(&mut dyn Visitor)) {
        let mut list = List::default();
        elements(&mut list);
        self.0.insert(name.into(), list.0.into());
    }
}

#[derive(Default)]
struct List(Vec<Value>);

impl List {
    fn push(&mut self, visit: impl FnOnce(&mut Object)) {
        let mut object = Object::default();
        visit(&mut object);
        self.0.extend(object.0.into_values());
    }
}

impl Visitor for List {
    fn field(&mut self, name: &'static str, field: Field<'_>) {
        self.push(|object| object.field(name, field));
    }

    fn group(&mut self, name: &'static str, members: &dyn Fn(&mut dyn Visitor)) {
        self.push(|object| object.group(name, members));
    }
}

fn text(name: &str, bytes: &[u8]) -> String {
    match (name, <[u8; 16]>::try_from(bytes)) {
        ("gid", Ok(gid)) => Ipv6Addr::from(gid).to_string(),
        ("kernel_version_text" | "os_extra" | "os_name" | "os_release" | "os_version", _) => {
            String::from_utf8_lossy(bytes).trim_end_matches('\0').into()
        }
        _ => bytes.iter().map(|byte| format!("{byte:02x}")).collect(),
    }
}
