//! HTTP and JSON. Each handler is a thin translation to a [`Client`](perdure_sdk::Client), and its
//! attribute is its part of the OpenAPI document.

mod entities;
mod error;
mod input;
mod lists;
mod messages;
mod runs;
mod schedules;
mod service;

use std::sync::{Arc, LazyLock};

use axum::routing::get;
use axum::{Json, Router};
use http::{Method, StatusCode};
use utoipa::openapi::path::{ParameterBuilder, ParameterIn};
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityRequirement, SecurityScheme};
use utoipa::openapi::{Content, Ref, Required, ResponseBuilder};
use utoipa::{OpenApi, PartialSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

pub(crate) use self::error::ApiError;
pub(crate) use self::input::{Budgets, Path, Sender, parse_json, read_body};
use crate::Shared;
use crate::views::Refused;

type Answer<T> = Result<Json<T>, ApiError>;
type Done = Result<StatusCode, ApiError>;

fn done(result: perdure_sdk::Result<()>) -> Done {
    Ok(result.map(|()| StatusCode::NO_CONTENT)?)
}

#[derive(OpenApi)]
#[openapi(
    info(
        title = "Perdure",
        description = "Starts and operates durable runs, entities and schedules."
    ),
    components(schemas(Refused))
)]
struct Document;

fn routes() -> OpenApiRouter<Arc<Shared>> {
    OpenApiRouter::with_openapi(Document::openapi())
        .routes(routes!(runs::start_run, lists::list_runs))
        .routes(routes!(lists::count_runs))
        .routes(routes!(runs::run_status, runs::purge_run))
        .routes(routes!(runs::run_result))
        .routes(routes!(runs::run_journal))
        .routes(routes!(runs::run_progress))
        .routes(routes!(runs::cancel_run))
        .routes(routes!(runs::terminate_run))
        .routes(routes!(runs::suspend_run))
        .routes(routes!(runs::resume_run))
        .routes(routes!(messages::signal))
        .routes(routes!(messages::resolve))
        .routes(routes!(messages::reject))
        .routes(routes!(messages::create_promise))
        .routes(routes!(messages::resolve_promise))
        .routes(routes!(messages::reject_promise))
        .routes(routes!(messages::webhook))
        .routes(routes!(entities::list_entities))
        .routes(routes!(entities::entity_status, entities::delete_entity))
        .routes(routes!(entities::ask_entity))
        .routes(routes!(entities::send_to_entity))
        .routes(routes!(entities::resume_entity))
        .routes(routes!(schedules::list_schedules))
        .routes(routes!(
            schedules::schedule_status,
            schedules::set_schedule,
            schedules::delete_schedule
        ))
        .routes(routes!(schedules::pause_schedule))
        .routes(routes!(schedules::resume_schedule))
        .routes(routes!(service::list_workers))
        .routes(routes!(service::ready))
        .routes(routes!(service::health))
        .routes(routes!(service::metrics))
}

pub(crate) fn router() -> Router<Arc<Shared>> {
    static DOCUMENT: LazyLock<utoipa::openapi::OpenApi> = LazyLock::new(document);
    Router::from(routes())
        .merge(crate::native::router())
        .merge(crate::resonate::router())
        .route("/openapi.json", get(async || Json(&*DOCUMENT)))
        .fallback(async || {
            ApiError::new(
                StatusCode::NOT_FOUND,
                "not_found",
                "nothing is at this path; /openapi.json lists what there is",
            )
        })
        .method_not_allowed_fallback(async |method: Method| {
            ApiError::new(
                StatusCode::METHOD_NOT_ALLOWED,
                "invalid",
                format!("this path does not take {method}"),
            )
        })
}

/// Adds what all operations have in common.
fn document() -> utoipa::openapi::OpenApi {
    let mut document = routes().into_openapi();
    document
        .components
        .get_or_insert_default()
        .add_security_scheme("token", SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer)));
    let refused = ResponseBuilder::new()
        .description("The request was refused.")
        .content("application/json", Content::new(Some(Ref::from_schema_name("Refused"))))
        .build();
    let namespace = ParameterBuilder::new()
        .name("Perdure-Namespace")
        .parameter_in(ParameterIn::Header)
        .required(Required::False)
        .schema(Some(String::schema()));
    let namespace =
        namespace.description(Some("The default is the token's own, or else `default`.")).build();
    for (path, item) in &mut document.paths.paths {
        for operation in
            [&mut item.get, &mut item.post, &mut item.put, &mut item.delete].into_iter().flatten()
        {
            operation.responses.responses.insert("default".into(), refused.clone().into());
            if path.starts_with("/v1/") || path == "/metrics" {
                operation.security = Some(vec![
                    SecurityRequirement::new("token", [""; 0]),
                    SecurityRequirement::default(),
                ]);
                operation.parameters.get_or_insert_default().push(namespace.clone().into());
            }
        }
    }
    document
}
