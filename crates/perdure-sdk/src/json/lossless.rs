//! Finds the values that serde_json silently writes as `null`, and would read back as others.

use serde::Serialize;
use serde::ser::{self, Error as _};
use serde_json::Error;

type Result<T = ()> = std::result::Result<T, Error>;

pub(super) fn check<T: Serialize + ?Sized>(value: &T) -> Result {
    value.serialize(Check { within_some: false })
}

#[derive(Clone, Copy)]
struct Check {
    within_some: bool,
}

impl Check {
    fn null(self) -> Result {
        match self.within_some {
            true => {
                Err(Error::custom("`Some` of a value that is `null` would come back as `None`"))
            }
            false => Ok(()),
        }
    }
}

macro_rules! methods {
    ($returns:ty, |$this:ident| $body:expr; $($name:ident($($parameter:ty),*))*) => {
        $(fn $name(self $(, _: $parameter)*) -> Result<$returns> {
            let $this = self;
            $body
        })*
    };
}

impl ser::Serializer for Check {
    type Ok = ();
    type Error = Error;
    type SerializeSeq = Self;
    type SerializeTuple = Self;
    type SerializeTupleStruct = Self;
    type SerializeTupleVariant = Self;
    type SerializeMap = Self;
    type SerializeStruct = Self;
    type SerializeStructVariant = Self;

    methods! { (), |_check| Ok(());
        serialize_bool(bool) serialize_char(char) serialize_str(&str) serialize_bytes(&[u8])
        serialize_i8(i8) serialize_i16(i16) serialize_i32(i32) serialize_i64(i64)
        serialize_u8(u8) serialize_u16(u16) serialize_u32(u32) serialize_u64(u64)
        serialize_i128(i128) serialize_u128(u128)
        serialize_unit_variant(&'static str, u32, &'static str)
    }

    methods! { (), |check| check.null();
        serialize_none() serialize_unit() serialize_unit_struct(&'static str)
    }

    methods! { Self, |check| Ok(check);
        serialize_seq(Option<usize>) serialize_tuple(usize) serialize_map(Option<usize>)
        serialize_tuple_struct(&'static str, usize) serialize_struct(&'static str, usize)
        serialize_tuple_variant(&'static str, u32, &'static str, usize)
        serialize_struct_variant(&'static str, u32, &'static str, usize)
    }

    fn serialize_f32(self, number: f32) -> Result {
        self.serialize_f64(number.into())
    }

    fn serialize_f64(self, number: f64) -> Result {
        match number.is_finite() {
            true => Ok(()),
            false => Err(Error::custom(format_args!("JSON has no number {number}"))),
        }
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result {
        value.serialize(Self { within_some: true })
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: &'static str, value: &T) -> Result {
        value.serialize(self)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &'static str,
        _: u32,
        _: &'static str,
        value: &T,
    ) -> Result {
        check(value)
    }
}

macro_rules! compounds {
    ($($compound:ident { $($name:ident($($key:ty)?))* })*) => {
        $(impl ser::$compound for Check {
            type Ok = ();
            type Error = Error;

            $(fn $name<T: Serialize + ?Sized>(&mut self, $(_: $key,)? value: &T) -> Result {
                check(value)
            })*

            fn end(self) -> Result {
                Ok(())
            }
        })*
    };
}

compounds! {
    SerializeSeq { serialize_element() }
    SerializeTuple { serialize_element() }
    SerializeTupleStruct { serialize_field() }
    SerializeTupleVariant { serialize_field() }
    SerializeMap { serialize_key() serialize_value() }
    SerializeStruct { serialize_field(&'static str) }
    SerializeStructVariant { serialize_field(&'static str) }
}
