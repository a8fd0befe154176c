// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Walks a layout field by field, for tracing and for finding reserved bits.

use crate::{Reserved, U16, U32, U64};

/// The value of one field.
#[derive(Clone, Copy, Debug)]
pub enum Value<'a> {
    /// A single bit.
    Flag(bool),
    /// An integer.
    Number(u64),
    /// An enumeration's value and, if it has one, its name.
    Code(u64, Option<&'static str>),
    /// An address, a string or a union.
    Bytes(&'a [u8]),
    /// Bytes that must be zero.
    Reserved(&'a [u8]),
}

/// Receives the fields of a layout in wire order.
pub trait Visitor {
    /// Receives a field that has no parts.
    fn field(&mut self, name: &'static str, value: Value<'_>);

    /// Receives a record or a set of bit fields; `members` walks its parts.
    fn group(&mut self, name: &'static str, members: &dyn Fn(&mut dyn Visitor));

    /// Receives an array; `elements` walks them, each under the array's name.
    fn list(&mut self, name: &'static str, elements: &dyn Fn(&mut dyn Visitor)) {
        self.group(name, elements);
    }
}

/// A layout that can be walked.
pub trait Inspect {
    /// Shows `self` to `visitor` under `name`.
    fn inspect(&self, name: &'static str, visitor: &mut dyn Visitor);

    /// Whether any reserved field or bit is set.
    fn has_reserved_bits(&self) -> bool {
        let mut finder = ReservedFinder(false);
        self.inspect("", &mut finder);
        finder.0
    }
}

/// Marks a type whose arrays are walked element by element. A byte array is one [`Value::Bytes`].
pub trait Element: Inspect {}

impl Element for U32 {}
impl Element for U64 {}

impl<T: Element, const N: usize> Inspect for [T; N] {
    fn inspect(&self, name: &'static str, visitor: &mut dyn Visitor) {
        visitor.list(name, &|visitor| {
            self.iter().for_each(|item| item.inspect(name, visitor));
        });
    }
}

struct ReservedFinder(bool);

impl Visitor for ReservedFinder {
    fn field(&mut self, _: &'static str, value: Value<'_>) {
        if let Value::Reserved(bytes) = value {
            self.0 |= bytes.iter().any(|&byte| byte != 0);
        }
    }

    fn group(&mut self, _: &'static str, members: &dyn Fn(&mut dyn Visitor)) {
        members(self);
    }
}

macro_rules! leaves {
    ($([$($generics:tt)*] $type:ty: $this:ident => $value:expr;)*) => {$(
        impl<$($generics)*> Inspect for $type {
            fn inspect(&self, name: &'static str, visitor: &mut dyn Visitor) {
                let $this = self;
                visitor.field(name, $value);
            }
        }
    )*};
}

leaves! {
    [] bool: flag => Value::Flag(*flag);
    [] u8: n => Value::Number((*n).into());
    [] u16: n => Value::Number((*n).into());
    [] u32: n => Value::Number((*n).into());
    [] U16: n => Value::Number(n.get().into());
    [] U32: n => Value::Number(n.get().into());
    [] U64: n => Value::Number(n.get());
    [const N: usize] [u8; N]: bytes => Value::Bytes(bytes);
    [const N: usize] Reserved<N>: gap => Value::Reserved(&gap.0);
}
