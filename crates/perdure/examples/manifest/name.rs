use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;

use serde::{Deserialize, Serialize};

/// A relative path that JSON can hold even if it is not UTF-8.
#[derive(Clone, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Name {
    Text(String),
    Bytes(Vec<u8>),
}

impl Name {
    pub fn as_bytes(&self) -> &[u8] {
        match self {
            Self::Text(text) => text.as_bytes(),
            Self::Bytes(bytes) => bytes,
        }
    }

    pub fn join(&self, name: &Self) -> Self {
        self.as_ref().join(name).into_os_string().into()
    }
}

impl From<OsString> for Name {
    fn from(name: OsString) -> Self {
        name.into_string().map_or_else(|name| Self::Bytes(name.into_vec()), Self::Text)
    }
}

impl AsRef<Path> for Name {
    fn as_ref(&self) -> &Path {
        OsStr::from_bytes(self.as_bytes()).as_ref()
    }
}
