//! The options of every command that talks to a server.

use std::path::PathBuf;

use clap::Args;
use perdure::{Client, Connect, Error, Result};
use perdure_protocol::Address;
use serde::Deserialize;

use crate::config::{Config, token};
use crate::input::read_file;

const DEFAULT_URL: &str = "http://127.0.0.1:8001";

#[derive(Args, Clone)]
#[group(skip)]
pub struct Connection {
    #[command(flatten)]
    pub given: Settings,
    /// A TOML file, whose table `client` has these settings
    #[arg(
        long,
        global = true,
        env = "PERDURE_CONFIG",
        value_name = "FILE",
        help_heading = "Connection"
    )]
    config: Option<PathBuf>,
}

#[derive(Args, Clone, Default, Deserialize)]
#[group(skip)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// The server [default: http://127.0.0.1:8001]
    #[arg(
        long,
        global = true,
        env = "PERDURE_URL",
        hide_env_values = true,
        help_heading = "Connection"
    )]
    url: Option<String>,
    /// The namespace [default: default]
    #[arg(
        long,
        global = true,
        env = "PERDURE_NAMESPACE",
        value_name = "NAME",
        help_heading = "Connection"
    )]
    namespace: Option<String>,
    /// A bearer token. Others can see a process's arguments, so prefer the variable or a file [env: PERDURE_TOKEN]
    #[arg(long, global = true, allow_hyphen_values = true, help_heading = "Connection")]
    token: Option<String>,
    /// A file that holds the token [env: PERDURE_TOKEN_FILE]
    #[arg(long, global = true, value_name = "FILE", help_heading = "Connection")]
    token_file: Option<PathBuf>,
    /// For https, the certificates to trust in place of the system's, in PEM
    #[arg(
        long,
        global = true,
        env = "PERDURE_CA_CERTIFICATE",
        value_name = "FILE",
        help_heading = "Connection"
    )]
    ca_certificate: Option<PathBuf>,
}

/// A server, with everything read that is needed to reach it.
pub struct Target {
    pub url: String,
    namespace: String,
    token: Option<String>,
    authority: Option<String>,
}

impl Settings {
    pub fn paths(&mut self) -> impl Iterator<Item = &mut PathBuf> {
        [&mut self.token_file, &mut self.ca_certificate].into_iter().flatten()
    }

    /// Whether a flag or the environment names a server.
    pub fn has_url(&self) -> bool {
        self.url.is_some()
    }
}

impl Connection {
    pub fn target(&self) -> Result<Target> {
        let (given, saved) = (self.given.clone(), Config::load(self.config.as_deref())?.client);
        Ok(Target {
            token: token((&given.token, &given.token_file), (&saved.token, &saved.token_file))?,
            url: given.url.or(saved.url).unwrap_or(DEFAULT_URL.into()),
            namespace: given.namespace.or(saved.namespace).unwrap_or("default".into()),
            authority: given
                .ca_certificate
                .or(saved.ca_certificate)
                .as_deref()
                .map(read_file)
                .transpose()?,
        })
    }

    pub async fn client(&self) -> Result<Client> {
        self.target()?.client().await
    }
}

impl Target {
    pub fn apply<T>(&self, connect: Connect<T>) -> Connect<T> {
        let connect = self.token.iter().fold(connect.namespace(&self.namespace), Connect::token);
        self.authority.iter().cloned().fold(connect, Connect::ca_certificate)
    }

    pub async fn client(&self) -> Result<Client> {
        self.apply(Client::connect(&self.url)).await
    }

    pub fn address(&self) -> Result<Address> {
        Address::new(
            &self.url,
            self.token.as_deref(),
            &self.namespace,
            self.authority.as_deref().map(str::as_bytes),
        )
        .map_err(Error::invalid)
    }
}
