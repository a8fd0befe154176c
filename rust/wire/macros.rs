// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The three kinds of wire type: records, bit fields and open enumerations.

/// What a bit field can be read as.
pub trait FieldValue {
    /// Converts from the field's bits, shifted down.
    fn from_raw(raw: u64) -> Self;
    /// Converts to the field's bits, shifted down.
    fn into_raw(self) -> u64;
}

impl FieldValue for bool {
    #[inline]
    fn from_raw(raw: u64) -> Self {
        raw != 0
    }

    #[inline]
    fn into_raw(self) -> u64 {
        self.into()
    }
}

macro_rules! integer_field_values {
    ($($int:ty),*) => {$(
        impl FieldValue for $int {
            #[inline]
            fn from_raw(raw: u64) -> Self {
                raw as $int
            }

            #[inline]
            fn into_raw(self) -> u64 {
                self.into()
            }
        }
    )*};
}

integer_field_values!(u8, u16, u32);

/// The mask of bits `low` to `high`, both included.
#[inline]
pub const fn mask(low: u32, high: u32) -> u64 {
    (u64::MAX << low) & !(u64::MAX << high << 1)
}

/// Gives a struct what [`Wire`](crate::Wire) needs, and a zero default.
#[doc(hidden)]
#[macro_export]
macro_rules! wire_type {
    ($name:ident, $item:item) => {
        #[derive(
            Clone,
            Copy,
            PartialEq,
            Eq,
            zerocopy_derive::FromBytes,
            zerocopy_derive::IntoBytes,
            zerocopy_derive::Immutable,
            zerocopy_derive::KnownLayout,
            zerocopy_derive::Unaligned,
        )]
        #[repr(C)]
        $item

        impl Default for $name {
            #[inline]
            fn default() -> Self {
                zerocopy::FromZeros::new_zeroed()
            }
        }

        #[cfg(feature = "inspect")]
        impl $crate::inspect::Element for $name {}
    };
}

/// Gives a struct around little-endian bytes its conversions to and from `$int`.
#[doc(hidden)]
#[macro_export]
macro_rules! integer_type {
    ($(#[$doc:meta])* $name:ident($int:ty)) => {
        $crate::wire_type!($name, $(#[$doc])* pub struct $name([u8; size_of::<$int>()]););

        impl $name {
            /// Wraps a raw value, known or not.
            #[inline]
            pub const fn new(raw: $int) -> Self {
                Self(raw.to_le_bytes())
            }

            /// The raw value.
            #[inline]
            pub const fn get(self) -> $int {
                <$int>::from_le_bytes(self.0)
            }
        }
    };
}

/// Defines records whose fields are all public and laid end to end.
///
/// Fields of type [`Reserved`](crate::Reserved) follow a `_`, and need no documentation.
///
/// # Examples
///
/// ```
/// use wire::U16;
/// use zerocopy::IntoBytes;
///
/// wire::records! {
///     /// Destroys a CQ.
///     #[doc(alias = "foo_destroy_cq_cmd")]
///     struct DestroyCq {
///         /// The CQ number.
///         #[doc(alias = "cq_idx")]
///         cq: U16,
///         _ reserved: 2,
///     }
/// }
///
/// let command = DestroyCq { cq: 0x1234.into(), ..Default::default() };
/// assert_eq!(command.as_bytes(), [0x34, 0x12, 0, 0]);
/// ```
#[macro_export]
macro_rules! records {
    ($(
        $(#[$doc:meta])*
        struct $name:ident {
            $($(#[$field_doc:meta])* $field:ident: $type:ty, $(_ $gap:ident: $len:literal,)?)*
        }
    )*) => {$(
        $crate::wire_type!($name, $(#[$doc])* #[derive(Debug)] pub struct $name {$(
            $(#[$field_doc])*
            pub $field: $type,
            $(
                /// Must be zero.
                pub $gap: $crate::Reserved<$len>,
            )?
        )*});

        #[cfg(feature = "inspect")]
        impl $crate::inspect::Inspect for $name {
            fn inspect(&self, name: &'static str, visitor: &mut dyn $crate::inspect::Visitor) {
                visitor.group(name, &|_visitor| {$(
                    self.$field.inspect(stringify!($field), _visitor);
                    $(self.$gap.inspect(stringify!($gap), _visitor);)?
                )*});
            }
        }
    )*};
}

/// Defines integers made of bit fields, each with a getter and a builder.
///
/// A builder drops the bits of its argument that do not fit. Bits that belong
/// to no field are reserved. A field's attributes go on its getter.
///
/// # Examples
///
/// ```
/// wire::bit_fields! {
///     /// The value of an EQ doorbell.
///     struct Doorbell(u32) {
///         /// The EQ number.
///         #[doc(alias = "FOO_EQ_DB_EQN_MASK")]
///         eqn, with_eqn: u16 = 0..=15;
///         /// Requests an interrupt.
///         arm, with_arm: bool = 31;
///     }
/// }
///
/// assert_eq!(Doorbell::default().with_eqn(3).with_arm(true).get(), 0x8000_0003);
/// assert_eq!(Doorbell::new(0x1_0007).eqn(), 7);
/// assert_eq!(Doorbell::new(0x1_0007).reserved_bits(), 0x1_0000);
/// ```
#[macro_export]
macro_rules! bit_fields {
    (@mask $low:literal) => { const { $crate::macros::mask($low, $low) } };
    (@mask $low:literal $high:literal) => { const { $crate::macros::mask($low, $high) } };
    ($(
        $(#[$doc:meta])*
        struct $name:ident($int:ty) {$(
            $(#[$field_doc:meta])*
            $get:ident, $with:ident: $type:ty = $low:literal $(..= $high:literal)?;
        )*}
    )*) => {$(
        $crate::integer_type!($(#[$doc])* $name($int));

        impl $name {
            $(
                $(#[$field_doc])*
                #[inline]
                pub fn $get(self) -> $type {
                    let field = u64::from(self.get()) & $crate::bit_fields!(@mask $low $($high)?);
                    $crate::macros::FieldValue::from_raw(field >> $low)
                }

                #[doc = concat!("Replaces [`Self::", stringify!($get), "`].")]
                #[inline]
                #[must_use]
                pub fn $with(self, value: $type) -> Self {
                    let mask = $crate::bit_fields!(@mask $low $($high)?);
                    let field = ($crate::macros::FieldValue::into_raw(value) << $low) & mask;
                    Self::new(((u64::from(self.get()) & !mask) | field) as $int)
                }
            )*

            /// The bits that are set but belong to no field.
            #[inline]
            pub fn reserved_bits(self) -> $int {
                self.get() $(& !($crate::bit_fields!(@mask $low $($high)?) as $int))*
            }
        }

        impl core::fmt::Debug for $name {
            #[inline]
            fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
                write!(f, "{:#x}", self.get())
            }
        }

        #[cfg(feature = "inspect")]
        impl $crate::inspect::Inspect for $name {
            fn inspect(&self, name: &'static str, visitor: &mut dyn $crate::inspect::Visitor) {
                visitor.group(name, &|visitor| {
                    $(self.$get().inspect(stringify!($get), visitor);)*
                    let reserved = self.reserved_bits().to_le_bytes();
                    visitor.field("reserved", $crate::inspect::Value::Reserved(&reserved));
                });
            }
        }
    )*};
}

/// Defines enumerations that can also hold values with no name.
///
/// A device may send any value, so each is a struct with constants, and not a Rust `enum`.
///
/// # Examples
///
/// ```
/// wire::codes! {
///     /// The status of a command.
///     enum Status(u8) {
///         /// The command succeeded.
///         #[doc(alias = "FOO_SUCCESS")]
///         SUCCESS = 0,
///     }
/// }
///
/// assert_eq!(Status::new(0), Status::SUCCESS);
/// assert_eq!(Status::SUCCESS.name(), Some("SUCCESS"));
/// assert_eq!(Status::new(9).name(), None);
/// ```
#[macro_export]
macro_rules! codes {
    ($(
        $(#[$doc:meta])*
        enum $name:ident($int:ty) {
            $($(#[$code_doc:meta])* $code:ident = $value:literal,)*
        }
    )*) => {$(
        $crate::integer_type!($(#[$doc])* $name($int));

        impl $name {
            $($(#[$code_doc])* pub const $code: Self = Self::new($value);)*

            /// Every value that has a name.
            pub const KNOWN: &'static [Self] = &[$(Self::$code),*];

            /// The name of the constant with this value, if there is one.
            #[inline]
            pub const fn name(self) -> Option<&'static str> {
                match self.get() {
                    $($value => Some(stringify!($code)),)*
                    _ => None,
                }
            }
        }

        impl $crate::macros::FieldValue for $name {
            #[inline]
            fn from_raw(raw: u64) -> Self {
                Self::new(raw as $int)
            }

            #[inline]
            fn into_raw(self) -> u64 {
                self.get().into()
            }
        }

        impl core::fmt::Display for $name {
            #[inline]
            fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
                match self.name() {
                    Some(name) => f.write_str(name),
                    None => write!(f, "{}", self.get()),
                }
            }
        }

        impl core::fmt::Debug for $name {
            #[inline]
            fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
                core::fmt::Display::fmt(self, f)
            }
        }

        #[cfg(feature = "inspect")]
        impl $crate::inspect::Inspect for $name {
            fn inspect(&self, name: &'static str, visitor: &mut dyn $crate::inspect::Visitor) {
                visitor.field(name, $crate::inspect::Value::Code(self.get().into(), self.name()));
            }
        }
    )*};
}
