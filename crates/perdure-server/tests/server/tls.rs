//! TLS for HTTP, clients and workers.

use http::Request;
use perdure::server::Server;
use perdure::{Client, Engine, ErrorKind, Worker};
use perdure_protocol::Address;

use crate::app;
use crate::site::{Site, assert_error, exchange, options};

/// A certificate and its key.
fn identity(name: &str) -> (String, String) {
    let made = rcgen::generate_simple_self_signed([name.into()]).unwrap();
    (made.cert.pem(), made.signing_key.serialize_pem())
}

#[tokio::test]
async fn every_protocol_works_over_tls() {
    let (certificate, key) = identity("127.0.0.1");
    let site =
        Site::of(Engine::builder().accept_workers(), options().tls(&*certificate, key)).await;
    assert!(site.url().starts_with("https://"));
    let (_, worker) = app::builder().split();
    let _worker = worker.connect(site.url()).ca_certificate(&*certificate).await.unwrap();
    let client = Client::connect(site.url()).ca_certificate(&*certificate).await.unwrap();
    assert_eq!(client.run("a", app::twice, 2).await.unwrap(), 4);
    client.backup(tempfile::tempdir().unwrap()).await.unwrap();

    let address = Address::new(site.url(), None, "default", Some(certificate.as_bytes())).unwrap();
    let request = Request::get("/v1/runs/a").header("host", "127.0.0.1").body(Default::default());
    assert_eq!(exchange(address.open().await.unwrap(), request.unwrap()).await.body["result"], 4);
}

#[tokio::test]
async fn a_server_that_is_not_the_expected_one_is_refused() {
    let ((certificate, key), (other, _)) = (identity("perdure.example"), identity("127.0.0.1"));
    let site = Site::with(options().tls(&*certificate, key)).await;
    for trusted in [certificate, other] {
        let client = Client::connect(site.url()).ca_certificate(&*trusted).await;
        assert_error(client, ErrorKind::Invalid, "certificate");
        let worker = Worker::builder().connect(site.url()).ca_certificate(trusted).await;
        assert_error(worker, ErrorKind::Invalid, "certificate");
    }
    let plain = Client::connect(site.url().replace("https", "http")).await;
    assert_error(plain, ErrorKind::Invalid, "https://");
}

#[tokio::test]
async fn a_bad_certificate_or_key_is_refused_and_not_quoted() {
    let ((certificate, key), (_, other_key)) = (identity("a"), identity("b"));
    let damaged = key.replace("-----END", "!\n-----END");
    for (certificate, given, words) in [
        (&key, &key, "no certificate"),
        (&certificate, &damaged, "no unencrypted private key"),
        (&certificate, &other_key, "cannot be used"),
    ] {
        let bound = Server::bind(options().tls(&**certificate, &**given)).await;
        assert!(
            !assert_error(bound, ErrorKind::Invalid, words).contains(given.lines().nth(1).unwrap())
        );
    }
}
