//! What a run is called, and which partition that name belongs to.

use std::borrow::Cow;
use std::fmt;
use std::hash::{Hash, Hasher};

use minicbor::encode::{self, Write};
use minicbor::{Decode, Decoder, Encode, Encoder, decode};
use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

use crate::codec::DecodeError;
use crate::limits::{InvalidId, MAX_ID_BYTES, check_id};
use crate::{CallId, Payload};

pub type PartitionId = u16;

/// A map by key. Its order is arbitrary: sort whatever is collected from it.
#[allow(clippy::disallowed_types)]
pub type KeyMap<V> = std::collections::HashMap<Key, V, foldhash::fast::RandomState>;

/// Separates a root's id from the path of calls that leads to one of its children.
const CHILD_MARK: u8 = b'#';
/// A longer path is replaced by its hash, so that recursion of any depth has short ids.
const MAX_PATH_BYTES: usize = 64;
/// Stands for the length of a path in a rooted key. No path is this short, and ids keep their order.
const ROOTED: u8 = 1;

/// What a key names. Each kind has ids of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
#[cbor(index_only)]
pub enum Kind {
    #[n(0)]
    Run,
    /// Its id is the name of its type, a slash and its key.
    #[n(1)]
    Entity = 1,
    #[n(2)]
    Schedule = 2,
    /// Its id is the name of the function or step that it limits.
    #[n(3)]
    Gate = 3,
}

impl Kind {
    /// What its keys begin with. A namespace holds no control character.
    pub fn prefix(self) -> &'static [u8] {
        [&b""[..], &[1], &[2], &[3]][self as usize]
    }
}

/// A namespace, an id, and how much of the id decides its partition.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    /// The kind's prefix, the namespace, a zero byte, the id, and the count of its last bytes that are not
    /// hashed, or [`ROOTED`].
    bytes: Payload,
    hash: u32,
}

impl Key {
    /// The key of a run with an id of its own, placed by the hash of all of it.
    pub fn new(namespace: &str, id: &str) -> Result<Self, InvalidId> {
        check_id("id", id)?;
        Ok(Self::assemble(namespace.as_bytes(), id.as_bytes(), b""))
    }

    /// The key of an open promise. Its client chooses the ids of its children too, so it is placed by the
    /// text before the first `:` or `.`, which keeps a tree of calls together.
    #[inline]
    pub fn rooted(namespace: &[u8], id: &str) -> Result<Self, InvalidId> {
        check_id("id", id)?;
        let bytes = [namespace, &[0], id.as_bytes(), &[ROOTED]].concat();
        Ok(Self::from_bytes(&bytes).expect("the parts make a key"))
    }

    /// The key of the child that shows itself as `id`, if that could be one.
    pub fn of_child(namespace: &str, id: &str) -> Option<Self> {
        let (root, path) = id.split_at(id.rfind(CHILD_MARK as char)?);
        (root.len() <= MAX_ID_BYTES && (2..=MAX_PATH_BYTES).contains(&path.len()))
            .then(|| Self::assemble(namespace.as_bytes(), root.as_bytes(), path.as_bytes()))
    }

    /// The key of the run that this one starts with `call`. It shares this one's partition.
    pub fn child(&self, call: CallId) -> Self {
        let (namespace, root, path) = self.parts();
        let separator = if path.is_empty() { CHILD_MARK as char } else { '.' };
        let mut path = [path, format!("{separator}{call}").as_bytes()].concat();
        if path.len() > MAX_PATH_BYTES {
            path = format!("{}{:032x}", CHILD_MARK as char, xxh3_128(&path)).into_bytes();
        }
        Self::assemble(namespace, root, &path)
    }

    /// The key whose id is the parts joined. Their length is for the caller to check.
    #[inline]
    pub fn of(kind: Kind, namespace: &[u8], [a, b, c]: [&[u8]; 3]) -> Self {
        Self::from_bytes(&[kind.prefix(), namespace, &[0], a, b, c, &[0]].concat())
            .expect("the parts make a key")
    }

    /// The key of another id in this key's namespace.
    pub fn relative(&self, kind: Kind, id: &[u8]) -> Self {
        Self::of(kind, self.namespace(), [id, b"", b""])
    }

    #[inline]
    pub fn kind(&self) -> Kind {
        match self.bytes[0] {
            1 => Kind::Entity,
            2 => Kind::Schedule,
            3 => Kind::Gate,
            _ => Kind::Run,
        }
    }

    pub fn has_prefix(&self, namespace: &[u8], id: &[u8]) -> bool {
        let name = &self.bytes[self.kind().prefix().len()..self.bytes.len() - 1];
        name.strip_prefix(namespace)
            .and_then(|rest| rest.strip_prefix(&[0]))
            .is_some_and(|rest| rest.starts_with(id))
    }

    pub fn namespace(&self) -> &[u8] {
        &self.parts().0[self.kind().prefix().len()..]
    }

    /// Whether the key came from [`Key::child`], so that only one call can ever start it.
    pub fn is_child(&self) -> bool {
        self.bytes.last() > Some(&ROOTED)
    }

    #[inline]
    pub fn is_rooted(&self) -> bool {
        self.bytes.last() == Some(&ROOTED)
    }

    /// Whether both are one run or among the children named after it.
    pub fn shares_root(&self, other: &Self) -> bool {
        let [(a, x, _), (b, y, _)] = [self.parts(), other.parts()];
        (a, x, self.is_rooted()) == (b, y, other.is_rooted())
    }

    /// Each partition is a range of the hash, so that ranges can split.
    #[inline]
    pub fn partition(&self, partitions: u16) -> PartitionId {
        ((u64::from(self.hash) * u64::from(partitions)) >> 32) as PartitionId
    }

    pub fn id(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(&self.bytes[self.parts().0.len() + 1..self.bytes.len() - 1])
    }

    #[inline]
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Self, DecodeError> {
        let (hashed, _) = split(bytes).ok_or_else(|| DecodeError::message("malformed key"))?;
        Ok(Self { bytes: bytes.into(), hash: (xxh3_64(hashed) >> 32) as u32 })
    }

    fn assemble(namespace: &[u8], hashed: &[u8], rest: &[u8]) -> Self {
        let unhashed = u8::try_from(rest.len()).expect("a path is short");
        Self::from_bytes(&[namespace, &[0], hashed, rest, &[unhashed]].concat())
            .expect("the parts make a key")
    }

    fn parts(&self) -> (&[u8], &[u8], &[u8]) {
        let (hashed, rest) = split(&self.bytes).expect("a key is well formed");
        let zero = hashed.iter().position(|&byte| byte == 0).expect("a key has a separator");
        (&hashed[..zero], &hashed[zero + 1..], rest)
    }
}

/// The part of a key that is hashed, and the rest of its id.
#[inline]
fn split(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let (&unhashed, name) = bytes.split_last()?;
    let zero = name.iter().position(|&byte| byte == 0)?;
    let end = match unhashed {
        ROOTED => {
            let root = name[zero..].iter().position(|byte| b":.".contains(byte));
            root.map_or(name.len(), |length| zero + length)
        }
        _ => name.len().checked_sub(unhashed.into()).filter(|end| *end > zero)?,
    };
    Some(name.split_at(end))
}

impl Hash for Key {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        // Not `self.hash`: a whole call tree shares it, and anyone can compute its collisions.
        state.write(&self.bytes);
    }
}

/// The id in quotes, with control characters escaped.
impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.id())
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl<C> Encode<C> for Key {
    #[inline]
    fn encode<W: Write>(
        &self,
        encoder: &mut Encoder<W>,
        context: &mut C,
    ) -> Result<(), encode::Error<W::Error>> {
        self.bytes.encode(encoder, context)
    }
}

impl<C> Decode<'_, C> for Key {
    fn decode(decoder: &mut Decoder<'_>, _: &mut C) -> Result<Self, decode::Error> {
        Self::from_bytes(decoder.bytes()?)
    }
}
