//! Values to and from JSON, refusing any that would not come back the same.

mod lossless;

use std::cell::Cell;
use std::io::{self, Write};

use perdure_core::Payload;
use perdure_core::limits::{MAX_JSON_DEPTH, MAX_PAYLOAD_BYTES};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::ser::Formatter;

use crate::Error;

const KEPT_BUFFER_BYTES: usize = 1 << 20;

thread_local! {
    static BUFFER: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

/// The error reads on from a subject, such as "the input of step `a`".
pub(crate) fn encode<T: Serialize + ?Sized>(value: &T) -> Result<Payload, String> {
    let mut output = Limited { bytes: BUFFER.take(), length: 0 };
    let mut shape = Shape::default();
    let written =
        value.serialize(&mut serde_json::Serializer::with_formatter(&mut output, &mut shape));
    let checked =
        written.and_then(|()| if shape.has_null { lossless::check(value) } else { Ok(()) });
    let Limited { mut bytes, length } = output;
    let payload = match checked {
        Err(error) => Err(format!("cannot be recorded as JSON: {error}")),
        Ok(()) if length > MAX_PAYLOAD_BYTES => Err(format!(
            "is {length} bytes of JSON, and the limit is {MAX_PAYLOAD_BYTES} bytes (64 MiB)"
        )),
        Ok(()) => Ok(bytes[..].into()),
    };
    if bytes.capacity() <= KEPT_BUFFER_BYTES {
        bytes.clear();
        BUFFER.set(bytes);
    }
    payload
}

/// The same, with an error that names the value.
#[inline]
pub(crate) fn of<T: Serialize + ?Sized>(what: &str, value: &T) -> crate::Result<Payload> {
    encode(value).map_err(|why| Error::invalid(format_args!("{what} {why}")))
}

/// For a client. The error reads on from `source`, such as "run a returned".
#[inline]
pub(crate) fn read<T: DeserializeOwned>(
    source: std::fmt::Arguments<'_>,
    value: &Payload,
) -> crate::Result<T> {
    let wanted = std::any::type_name::<T>();
    decode(value).map_err(|error| {
        Error::invalid(format_args!("{source} {value}, which is no `{wanted}`: {error}"))
    })
}

pub(crate) fn decode<T: DeserializeOwned>(json: &[u8]) -> serde_json::Result<T> {
    serde_json::from_slice(json)
}

/// Past the limit it only counts, so that the error can name the size.
struct Limited {
    bytes: Vec<u8>,
    length: usize,
}

impl Write for Limited {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_all(bytes).map(|()| bytes.len())
    }

    #[inline]
    fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.length += bytes.len();
        if self.length <= MAX_PAYLOAD_BYTES {
            self.bytes.extend_from_slice(bytes);
        }
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[derive(Default)]
struct Shape {
    depth: usize,
    /// Everything that JSON loses becomes a null, so only then is a closer look needed.
    has_null: bool,
}

impl Shape {
    fn open<W: Write + ?Sized>(&mut self, writer: &mut W, bracket: &[u8]) -> io::Result<()> {
        self.depth += 1;
        Self::check_depth(self.depth)?;
        writer.write_all(bracket)
    }

    fn check_depth(depth: usize) -> io::Result<()> {
        if depth >= MAX_JSON_DEPTH {
            let limit = format!("it reaches the nesting limit of {MAX_JSON_DEPTH} levels");
            return Err(io::Error::other(limit));
        }
        Ok(())
    }

    fn close<W: Write + ?Sized>(&mut self, writer: &mut W, bracket: &[u8]) -> io::Result<()> {
        self.depth -= 1;
        writer.write_all(bracket)
    }
}

/// serde_json checks a `RawValue` for neither its depth nor half a surrogate pair, and would refuse
/// both when it reads the value.
fn depth_of(json: &str) -> serde_json::Result<usize> {
    let (mut bytes, mut depth, mut deepest) = (json.bytes().enumerate(), 0, 0);
    while let Some((start, byte)) = bytes.next() {
        match byte {
            b'[' | b'{' => (depth, deepest) = (depth + 1, deepest.max(depth + 1)),
            b']' | b'}' => depth -= 1,
            b'"' => {
                let mut has_code = false;
                while let Some((end, byte)) = bytes.find(|(_, byte)| matches!(byte, b'"' | b'\\')) {
                    if byte == b'"' {
                        has_code
                            .then(|| serde_json::from_str::<String>(&json[start..=end]))
                            .transpose()?;
                        break;
                    }
                    has_code |= matches!(bytes.next(), Some((_, b'u')));
                }
            }
            _ => {}
        }
    }
    Ok(deepest)
}

impl Formatter for &mut Shape {
    fn write_null<W: Write + ?Sized>(&mut self, writer: &mut W) -> io::Result<()> {
        self.has_null = true;
        writer.write_all(b"null")
    }

    fn write_raw_fragment<W: Write + ?Sized>(
        &mut self,
        writer: &mut W,
        json: &str,
    ) -> io::Result<()> {
        Shape::check_depth(self.depth + depth_of(json)?)?;
        writer.write_all(json.as_bytes())
    }

    fn begin_array<W: Write + ?Sized>(&mut self, writer: &mut W) -> io::Result<()> {
        self.open(writer, b"[")
    }

    fn end_array<W: Write + ?Sized>(&mut self, writer: &mut W) -> io::Result<()> {
        self.close(writer, b"]")
    }

    fn begin_object<W: Write + ?Sized>(&mut self, writer: &mut W) -> io::Result<()> {
        self.open(writer, b"{")
    }

    fn end_object<W: Write + ?Sized>(&mut self, writer: &mut W) -> io::Result<()> {
        self.close(writer, b"}")
    }
}
