//! Who may do what: tokens, their scopes and namespaces, and the checks that keep web pages out.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::FromRequestParts;
use http::header::{AUTHORIZATION, HOST, ORIGIN};
use http::request::Parts;
use http::uri::Authority;
use http::{HeaderMap, Request, StatusCode};
use perdure_protocol::NAMESPACE_HEADER;
use perdure_sdk::__private::namespace_of;
use perdure_sdk::{Client, Error, Result};
use serde::Deserialize;
use sha2::{Digest, Sha256};

use crate::Shared;
use crate::api::ApiError;

const MIN_SECRET_BYTES: usize = 16;

/// What a token allows. Each scope includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Scope {
    /// Statuses, results, journals, lists and states.
    Read,
    /// What applications do: be a worker, start, signal, resolve and cancel, use entities and schedules.
    Work,
    /// What operators do: terminate, suspend, resume, purge, delete an entity, and back up.
    Admin,
}

/// A bearer token that a server accepts.
#[derive(Clone)]
#[must_use]
pub struct Token {
    secret: String,
    grant: Grant,
}

#[derive(Clone)]
pub(crate) struct Grant {
    pub scope: Scope,
    pub namespace: Option<String>,
}

impl Token {
    /// The secret has at least 16 characters, and should be random, as from `openssl rand -hex 32`.
    pub fn new(secret: impl Into<String>, scope: Scope) -> Self {
        Self { secret: secret.into(), grant: Grant { scope, namespace: None } }
    }

    /// Limits it to one namespace.
    pub fn namespace(mut self, name: impl Into<String>) -> Self {
        self.grant.namespace = Some(name.into());
        self
    }
}

impl Scope {
    pub(crate) fn require(self, needed: Self) -> Result<(), String> {
        let [has, needs] = [self, needed].map(|scope| ["read", "work", "admin"][scope as usize]);
        if self >= needed {
            Ok(())
        } else {
            Err(format!("the token has the scope `{has}`, and this needs `{needs}`"))
        }
    }
}

pub(crate) struct Guard {
    /// By the hash of the secret, so that the time of a look-up tells nothing of one.
    grants: foldhash::HashMap<[u8; 32], Grant>,
    hosts: Vec<String>,
}

impl Guard {
    pub fn new(tokens: &[Token], hosts: &[String]) -> Result<Self> {
        let mut grants = foldhash::HashMap::default();
        for (number, Token { secret, grant }) in (1..).zip(tokens) {
            grant.namespace.as_deref().map(namespace_of).transpose()?;
            let secret = secret.trim();
            if secret.len() < MIN_SECRET_BYTES
                || !secret.bytes().all(|byte| byte.is_ascii_graphic())
            {
                return Err(Error::invalid(format_args!(
                    "the secret of token {number} must be at least {MIN_SECRET_BYTES} ASCII characters, without spaces; `openssl rand -hex 32` makes one"
                )));
            } else if grants.insert(Sha256::digest(secret).into(), grant.clone()).is_some() {
                return Err(Error::invalid(format_args!(
                    "token {number} has the same secret as an earlier one"
                )));
            }
        }
        let host = |host: &String| {
            host.trim()
                .parse::<Authority>()
                .map(|host| host.host().to_owned())
                .map_err(|_| Error::invalid(format_args!("{host:?} is not the name of a host")))
        };
        Ok(Self { grants, hosts: hosts.iter().map(host).collect::<Result<_>>()? })
    }

    pub fn has_tokens(&self) -> bool {
        !self.grants.is_empty()
    }

    /// A page from elsewhere gives itself away by its `Origin`. One that has pointed its own name at
    /// this machine does by the `Host`, which matters only where no token is needed.
    pub fn keep_out_pages<B>(&self, request: &Request<B>) -> Result<(), ApiError> {
        let headers = request.headers();
        let host = request
            .uri()
            .authority()
            .map(Authority::as_str)
            .or_else(|| headers.get(HOST)?.to_str().ok())
            .unwrap_or_default();
        let is_own = |origin: &[u8]| {
            [&b"http://"[..], b"https://"]
                .iter()
                .filter_map(|scheme| origin.strip_prefix(*scheme))
                .any(|rest| rest.eq_ignore_ascii_case(host.as_bytes()))
        };
        if headers.get(ORIGIN).is_some_and(|origin| !is_own(origin.as_bytes())) {
            Err(ApiError::denied("a web page from another origin may not use this server"))
        } else if !self.has_tokens() && !self.answers_to(host) {
            Err(ApiError::denied(
                "a server without tokens answers only to `localhost` and loopback addresses; to allow this name, start it with --allow-host",
            ))
        } else {
            Ok(())
        }
    }

    fn answers_to(&self, host: &str) -> bool {
        let name = host
            .rsplit_once(':')
            .filter(|(_, port)| !port.ends_with(']'))
            .map_or(host, |(name, _)| name);
        name.trim_matches(['[', ']']).parse().is_ok_and(|address: IpAddr| address.is_loopback())
            || self
                .hosts
                .iter()
                .map(String::as_str)
                .chain(["localhost"])
                .any(|known| known.eq_ignore_ascii_case(name))
    }

    /// Returns what the request's token grants, and the name of the namespace that it is for.
    pub fn admit<'a>(
        &'a self,
        headers: &'a HeaderMap,
        needed: Scope,
    ) -> Result<(&'a Grant, &'a str), ApiError> {
        static EVERYTHING: Grant = Grant { scope: Scope::Admin, namespace: None };
        let grant = if self.has_tokens() { self.grant_of(headers)? } else { &EVERYTHING };
        grant.scope.require(needed).map_err(ApiError::denied)?;
        let named = headers.get(NAMESPACE_HEADER).map(|name| name.to_str().unwrap_or_default());
        match (grant.namespace.as_deref(), named) {
            (Some(own), Some(named)) if own != named => {
                Err(ApiError::denied(format!("the token is only for the namespace `{own}`")))
            }
            (own, named) => Ok((grant, named.or(own).unwrap_or("default"))),
        }
    }

    fn grant_of(&self, headers: &HeaderMap) -> Result<&Grant, ApiError> {
        let unknown = |why| ApiError::new(StatusCode::UNAUTHORIZED, "denied", why);
        let value =
            headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        let (_, secret) = value
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
            .ok_or_else(|| unknown("this server needs a bearer token"))?;
        self.grants
            .get(&<[u8; 32]>::from(Sha256::digest(secret.trim())))
            .ok_or_else(|| unknown("the token is not known"))
    }
}

macro_rules! callers {
    ($($name:ident: $scope:expr),*) => {$(
        /// A client of the request's namespace, if its token has this scope.
        pub(crate) struct $name(pub Client);

        impl FromRequestParts<Arc<Shared>> for $name {
            type Rejection = ApiError;

            async fn from_request_parts(parts: &mut Parts, shared: &Arc<Shared>) -> Result<Self, ApiError> {
                let (_, namespace) = shared.guard.admit(&parts.headers, $scope)?;
                Ok(Self(shared.engine.namespace(namespace)?))
            }
        }
    )*};
}

callers!(Reader: Scope::Read, Actor: Scope::Work, Operator: Scope::Admin);
