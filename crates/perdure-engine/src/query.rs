//! What a list or a count asks for, and one page of its answer.

use minicbor::{Decode, Encode};
use perdure_core::{Key, Kind, Millis, Row, Run, Stage, Text};

#[derive(Clone, Debug, Encode, Decode)]
pub struct Query {
    #[n(0)]
    pub kind: Kind,
    #[n(1)]
    pub namespace: Text,

    /// Any of these. None means all.
    #[n(2)]
    pub stages: Vec<Stage>,
    #[n(3)]
    pub function: Option<Text>,
    #[n(4)]
    pub prefix: Text,

    /// All of these.
    #[n(5)]
    pub tags: Vec<Text>,

    /// When the run was started, with both ends included.
    #[n(6)]
    pub since: Millis,
    #[n(7)]
    pub until: Millis,
    #[n(8)]
    pub after: Option<Cursor>,

    /// The most rows to return. Without it, they are counted.
    #[n(9)]
    pub limit: Option<usize>,

    /// Only open promises, and among them those that other lists leave out.
    #[n(10)]
    pub is_open: bool,
}

/// Neither order depends on anything that changes, so paging yields each run once.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
#[cbor(flat)]
pub enum Cursor {
    /// The runs that started before this time, and those that started at it and follow the key.
    #[n(0)]
    Time(#[n(0)] Millis, #[n(1)] Option<Key>),
    #[n(1)]
    Id(#[n(0)] Key),
}

/// The work for a page is bounded, so it may be short or empty and still have a next.
#[derive(Debug, Default, Encode, Decode)]
pub struct Page {
    #[n(0)]
    pub rows: Vec<Row>,
    #[n(1)]
    pub count: u64,
    #[n(2)]
    pub next: Option<Cursor>,
}

impl Query {
    pub fn all(kind: Kind, namespace: &str) -> Self {
        let (stages, function, prefix, tags, after, limit) = Default::default();
        let namespace = namespace.into();
        Self {
            kind,
            namespace,
            stages,
            function,
            prefix,
            tags,
            since: 0,
            until: Millis::MAX,
            after,
            limit,
            is_open: false,
        }
    }

    pub(crate) fn has_stage(&self, stage: Stage) -> bool {
        self.stages.is_empty() || self.stages.contains(&stage)
    }

    pub(crate) fn has_function(&self, function: &Text) -> bool {
        self.function.as_ref().is_none_or(|wanted| wanted == function)
            && (self.is_open || !Run::is_minor(function))
    }

    pub(crate) fn has_times(&self) -> bool {
        self.since > 0 || self.until < Millis::MAX
    }

    pub(crate) fn has_key(&self, key: &Key) -> bool {
        key.kind() == self.kind
            && (key.is_rooted() || !self.is_open)
            && key.has_prefix(self.namespace.as_bytes(), self.prefix.as_bytes())
    }

    #[inline]
    pub fn matches(&self, row: &Row) -> bool {
        self.has_stage(row.stage)
            && (self.since..=self.until).contains(&row.started)
            && self.has_function(&row.function)
            && self.tags.iter().all(|tag| row.tags.contains(tag))
            && self.has_key(&row.key)
    }
}
