//! A server as its users meet it, over real sockets on loopback.

mod access;
mod app;
mod browsers;
mod limits;
mod malformed_http;
mod malformed_native;
mod native;
mod openapi;
mod operations;
mod resonate;
mod site;
mod tls;
mod webhooks;
