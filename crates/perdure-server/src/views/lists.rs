//! Lists of runs.

use perdure_sdk::{Filter, Page};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{Moment, Stage};

/// Which runs to list or count.
#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct Conditions {
    /// Runs in any of these stages.
    #[serde(default)]
    #[param(required = false, inline)]
    pub stage: Vec<Stage>,
    pub function: Option<String>,
    pub id_prefix: Option<String>,
    /// Runs with all of these tags.
    #[serde(default)]
    #[param(required = false)]
    pub tag: Vec<String>,
    #[param(inline)]
    pub started_since: Option<Moment>,
    #[param(inline)]
    pub started_before: Option<Moment>,
    /// The size of a page, from 1 to 10,000. The default is 100.
    pub limit: Option<usize>,
    /// The `next` of the page before.
    pub after: Option<String>,
}

impl From<Conditions> for Filter {
    fn from(conditions: Conditions) -> Self {
        let Conditions {
            stage,
            function,
            id_prefix,
            tag,
            started_since,
            started_before,
            limit,
            after,
        } = conditions;
        let mut filter = stage.into_iter().map(Into::into).fold(Self::new(), Self::stage);
        filter = function.into_iter().fold(filter, Self::function);
        filter = id_prefix.into_iter().fold(filter, Self::id_prefix);
        filter = tag.into_iter().fold(filter, Self::tag);
        filter =
            started_since.into_iter().map(|Moment(time)| time).fold(filter, Self::started_since);
        filter =
            started_before.into_iter().map(|Moment(time)| time).fold(filter, Self::started_before);
        filter = limit.into_iter().fold(filter, Self::limit);
        after.into_iter().fold(filter, Self::after)
    }
}

/// A page of a list.
#[derive(Debug, Serialize, ToSchema)]
pub struct Runs {
    pub runs: Vec<RunSummary>,
    /// For `after`, if there are more.
    pub next: Option<String>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct RunSummary {
    pub id: String,
    pub function: String,
    pub stage: Stage,
    pub started: Moment,
    pub tags: Vec<String>,
}

impl From<Page> for Runs {
    fn from(Page { runs, next, .. }: Page) -> Self {
        let summary = |perdure_sdk::RunSummary { id, function, stage, started, tags, .. }| {
            RunSummary { id, function, stage: stage.into(), started: Moment(started), tags }
        };
        Self { runs: runs.into_iter().map(summary).collect(), next }
    }
}

#[derive(Debug, Serialize, ToSchema)]
pub struct Count {
    pub count: u64,
}
