//! `perdure serve`: an engine with no code of its own, and a server for it.

use std::io::Write;
use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::Duration;

use bytesize::ByteSize;
use clap::Args;
use perdure::__private::stop_signal;
use perdure::server::views::Span;
use perdure::server::{self, Scope, Server, Token};
use perdure::{Engine, EngineBuilder, Error, Result};
use perdure_engine::threads::Lull;
use serde::Deserialize;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::field::MakeExt;
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::fmt::format::debug_fn;
use tracing_subscriber::layer::SubscriberExt;

use crate::config::{Config, secret, token};
use crate::input::{read_file, read_secret};
use crate::output::plain;

#[derive(Args)]
#[group(skip)]
pub struct Options {
    #[command(flatten)]
    given: Settings,
    /// Opens a store that belongs to another world, and records this one
    #[arg(long)]
    change_world: bool,
    /// Keeps everything in memory, and lets clients of the Resonate protocol set the clock. For your own tests
    #[arg(long, conflicts_with = "store")]
    testing: bool,
    /// A TOML file, whose table `server` has these settings and any number of tokens
    #[arg(long, env = "PERDURE_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
}

#[derive(Args, Default, Deserialize)]
#[group(skip)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// The directory of the store, which is created if it is missing [default: ./data]
    #[arg(long, env = "PERDURE_STORE", value_name = "DIR")]
    store: Option<PathBuf>,
    /// An address to listen on. Any but loopback needs a token [default: 127.0.0.1:8001 and 127.0.0.1:4001]
    #[arg(long, env = "PERDURE_LISTEN", value_name = "ADDR", value_delimiter = ',')]
    listen: Option<Vec<String>>,
    /// The budget for runs in memory and for caches [default: 256MiB]
    #[arg(long, env = "PERDURE_MEMORY", value_name = "SIZE")]
    memory: Option<ByteSize>,
    /// How long finished runs are kept [default: until they are purged]
    #[arg(long, env = "PERDURE_RETENTION", value_name = "DURATION")]
    retention: Option<Span>,
    /// How many steps run at once, on all workers together [default: 16384]
    #[arg(long, env = "PERDURE_MAX_STEPS", value_name = "N")]
    max_steps: Option<usize>,
    /// What the steps act on. The store then opens under no other name
    #[arg(long, env = "PERDURE_WORLD", value_name = "NAME")]
    world: Option<String>,
    /// What the URLs of webhooks begin with [default: the first address]
    #[arg(long, env = "PERDURE_PUBLIC_URL", value_name = "URL")]
    public_url: Option<String>,
    /// A token with the scope admin. Others can see a process's arguments, so prefer the variable or a file [env: PERDURE_TOKEN]
    #[arg(long)]
    token: Option<String>,
    /// A file that holds such a token [env: PERDURE_TOKEN_FILE]
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    #[arg(skip)]
    #[serde(default)]
    tokens: Vec<TokenSettings>,
    /// Another name that a server without tokens answers to
    #[arg(
        long = "allow-host",
        env = "PERDURE_ALLOWED_HOSTS",
        value_name = "NAME",
        value_delimiter = ','
    )]
    allowed_hosts: Option<Vec<String>>,
    /// A URL at or below which clients of the Resonate protocol may have messages posted
    #[arg(
        long = "allow-push",
        env = "PERDURE_ALLOWED_PUSH",
        value_name = "URL",
        value_delimiter = ','
    )]
    allowed_push: Option<Vec<String>>,
    /// A file with a bearer token that each such message shows
    #[arg(long, env = "PERDURE_PUSH_TOKEN_FILE", value_name = "FILE")]
    push_token_file: Option<PathBuf>,
    /// How many such messages leave in a second [default: 100]
    #[arg(long, env = "PERDURE_PUSH_RATE", value_name = "N")]
    push_rate: Option<u32>,
    /// The chain of certificates for TLS, in PEM
    #[arg(long, env = "PERDURE_TLS_CERTIFICATE", value_name = "FILE")]
    tls_certificate: Option<PathBuf>,
    /// Its private key, in PEM
    // Clap would print a key that was given in place of its file.
    #[arg(
        long,
        env = "PERDURE_TLS_KEY",
        value_name = "FILE",
        hide_env_values = true,
        allow_hyphen_values = true
    )]
    tls_key: Option<PathBuf>,
    /// How long a worker may be silent before its work moves on [default: 10s]
    #[arg(long, env = "PERDURE_LEASE", value_name = "DURATION")]
    lease: Option<Span>,
    /// How long a connection may take over a request's head, or be idle [default: 10s]
    #[arg(long, env = "PERDURE_READ_TIMEOUT", value_name = "DURATION")]
    read_timeout: Option<Span>,
    /// How many connections it has at once [default: 20000]
    #[arg(long, env = "PERDURE_MAX_CONNECTIONS", value_name = "N")]
    max_connections: Option<usize>,
    /// The least that is logged: off, error, warn, info or debug [default: info]
    #[arg(long, env = "PERDURE_LOG", value_name = "LEVEL")]
    log: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with `scope`, and `secret` or `secret_file`")]
struct TokenSettings {
    secret: Option<String>,
    secret_file: Option<PathBuf>,
    scope: Scope,
    namespace: Option<String>,
}

impl Settings {
    pub fn paths(&mut self) -> impl Iterator<Item = &mut PathBuf> {
        let of_tokens = self.tokens.iter_mut().map(|token| &mut token.secret_file);
        [
            &mut self.store,
            &mut self.token_file,
            &mut self.push_token_file,
            &mut self.tls_certificate,
            &mut self.tls_key,
        ]
        .into_iter()
        .chain(of_tokens)
        .flatten()
    }

    /// The result has the secret itself in `token`.
    fn over(self, saved: Self) -> Result<Self> {
        let token = token((&self.token, &self.token_file), (&saved.token, &saved.token_file))?;
        macro_rules! merged {
            ($($field:ident)*) => {
                Self { $($field: self.$field.or(saved.$field),)* token, token_file: None, tokens: saved.tokens }
            };
        }
        Ok(merged!(
            store listen memory retention max_steps world public_url allowed_hosts tls_certificate
            tls_key lease read_timeout max_connections log allowed_push push_token_file push_rate
        ))
    }

    fn engine(&self) -> EngineBuilder {
        let mut builder = self
            .memory
            .iter()
            .map(ByteSize::as_u64)
            .fold(Engine::builder().accept_workers(), EngineBuilder::memory);
        builder = duration(self.retention).fold(builder, EngineBuilder::retention);
        builder = self.max_steps.into_iter().fold(builder, EngineBuilder::max_steps);
        builder = self.world.iter().fold(builder, EngineBuilder::world);
        self.public_url.iter().fold(builder, EngineBuilder::public_url)
    }

    fn server(&self) -> Result<server::Options> {
        use server::Options;
        let is_url =
            |url: &String| ["http://", "https://"].iter().any(|start| url.starts_with(start));
        if !self.public_url.iter().all(is_url) {
            return Err(Error::invalid("`public_url` must begin with http:// or https://"));
        }
        let mut options = self.listen.iter().flatten().fold(Options::new(), Options::listen);
        options = self.allowed_hosts.iter().flatten().fold(options, Options::allow_host);
        options = self.allowed_push.iter().flatten().fold(options, Options::allow_push);
        options = self.push_rate.into_iter().fold(options, Options::push_rate);
        if let Some(file) = &self.push_token_file {
            options = options.push_token(read_secret(file, "`push_token_file`")?);
        }
        options = duration(self.lease).fold(options, Options::lease);
        options = duration(self.read_timeout).fold(options, Options::read_timeout);
        options = self.max_connections.into_iter().fold(options, Options::max_connections);
        options = self
            .token
            .as_ref()
            .map(|secret| Token::new(secret, Scope::Admin))
            .into_iter()
            .fold(options, Options::token);
        for TokenSettings { secret: given, secret_file, scope, namespace } in &self.tokens {
            let secret =
                secret((given, secret_file), ["`secret`", "`secret_file`"])?.ok_or_else(|| {
                    Error::invalid("each of `tokens` needs `secret` or `secret_file`")
                })?;
            options =
                options.token(namespace.iter().fold(Token::new(secret, *scope), Token::namespace));
        }
        match (&self.tls_certificate, &self.tls_key) {
            (Some(certificate), Some(key)) => {
                Ok(options.tls(read_file(certificate)?, read_secret(key, "`tls_key`")?))
            }
            (None, None) => Ok(options),
            _ => Err(Error::invalid("TLS needs both `tls_certificate` and `tls_key`")),
        }
    }
}

fn duration(span: Option<Span>) -> impl Iterator<Item = Duration> {
    span.into_iter().map(|Span(duration)| duration)
}

static LULL: OnceLock<Lull> = OnceLock::new();

/// While the engine lets requests gather, a thread of the runtime is not woken for each of them either.
pub fn before_idling() {
    LULL.get().into_iter().for_each(Lull::sit_out);
}

pub async fn run(Options { given, change_world, testing, config }: Options) -> Result<()> {
    let settings = given.over(Config::load(config.as_deref())?.server)?;
    start_logging(settings.log.as_deref().unwrap_or("info"))?;
    crate::raise_file_limit();
    // A mistake in the settings is found before a store is created or recovered.
    let (listening, builder) = (Server::bind(settings.server()?).await?, settings.engine());
    let builder = if change_world { builder.change_world() } else { builder };
    let (engine, place) = match settings.store {
        Some(store) if testing => {
            return Err(Error::invalid(format_args!(
                "--testing keeps nothing, and the settings name the store {store:?}"
            )));
        }
        None if testing => (builder.open_in_memory()?, "everything in memory, for tests".into()),
        store => {
            let store = store.unwrap_or("data".into());
            (
                builder.open(&store).await.map_err(in_terms_of_flags)?,
                format!("the store in {store:?}"),
            )
        }
    };
    LULL.get_or_init(|| engine.embedded().running.lull());
    let server = listening.serve(&engine);
    let announce = async {
        let addresses: Vec<_> = server.addresses().iter().map(ToString::to_string).collect();
        tracing::info!("listening on {}, with {place}", addresses.join(" and "));
        // It serves even if nobody reads this.
        let _ = writeln!(std::io::stdout(), "serving at {}", server.url());
        // An engine whose storage has failed serves no more, and a supervisor should start another.
        while engine.metrics().await.is_ok() {
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
        Ok(())
    };
    let ended = tokio::select! {
        biased;
        signalled = stop_signal() => signalled,
        failed = announce => failed,
    };
    tracing::info!("shutting down");
    let closed = engine.shutdown().await;
    server.shutdown().await;
    ended.and(closed)
}

/// The engine's advice is for a program that embeds it.
fn in_terms_of_flags(error: Error) -> Error {
    match error.to_string().split_once("`.change_world()`") {
        Some((before, after)) => Error::invalid(format_args!("{before}--change-world{after}")),
        None => error,
    }
}

fn start_logging(level: &str) -> Result<()> {
    let level: LevelFilter = level.parse().map_err(|_| {
        Error::invalid(format_args!(
            "`log` is {level:?}, and must be off, error, warn, info or debug"
        ))
    })?;
    let fields = debug_fn(|writer, _, value| writer.write_str(&plain(format_args!("{value:?}"))))
        .delimited(" ");
    let subscriber = tracing_subscriber::fmt()
        .with_max_level(level)
        .with_target(false)
        .fmt_fields(fields)
        .with_writer(std::io::stderr)
        // Or else a log that cannot be written, as on a full disk, would panic the thread that logs.
        .log_internal_errors(false)
        .finish();
    // The libraries' own lines could hold a request's headers.
    let ours = filter_fn(|line| line.target().starts_with("perdure"));
    Ok(tracing::subscriber::set_global_default(subscriber.with(ours))?)
}
