//! A connection that is read as HTTP: each request is checked, sent on, and answered.
//!
//! The client and the server speak the same version, and each client has a server of its own, so
//! nothing is translated or shared.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use ancho_http::Site;
use ancho_http::upstream::{Scheme, Upstream};
use ancho_proxy_link::wire::{Answer, Question};
use http_body_util::BodyExt;
use hyper::body::{Body as _, Incoming};
use hyper::client::conn as client;
use hyper::header::{self, HeaderValue};
use hyper::http::request::Parts;
use hyper::server::conn as server;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::sync::Mutex;

use crate::connection::{Connection, Target, linger};
use crate::dial::{self, Kind};
use crate::opening::{LONGEST_HEAD, Version};
use crate::refusal::Refusal;
use crate::response::{self, Body};
use crate::scrub::{Scrubber, Swap};
use crate::secrets::{self, Secret};
use crate::stream::Stream;
use crate::{BoxError, request, tunnel, websocket};

const MOST_HEADERS: usize = 256;
/// The longest head of an answer, and the most of its body that is read at once.
const LONGEST_ANSWER_HEAD: usize = 256 << 10;
/// How long a refusal waits for the end of its request.
const LONGEST_DISCARD: Duration = Duration::from_secs(2);

struct Exchange {
    connection: Connection,
    version: Version,
    /// Under TLS, the one server that the hello named.
    secure: Option<Target>,
    /// The server of the latest request.
    line: Mutex<Option<Line>>,
}

/// A connection to a server.
struct Line {
    site: Site,
    sender: Sender,
    /// Whether a secret may be sent on it.
    is_private: bool,
    /// The upstream proxy that reads each request, if this leads to one.
    forwarder: Option<&'static Upstream>,
}

enum Sender {
    Http1(client::http1::SendRequest<Body>),
    Http2(client::http2::SendRequest<Body>),
}

fn alpn(version: Version) -> Vec<u8> {
    match version {
        Version::Http1 => b"http/1.1".into(),
        Version::Http2 => b"h2".into(),
    }
}

/// Reads the body of a refused request. An answer before its end resets the HTTP/2 stream, and
/// some clients then report that in place of the answer.
async fn discard(mut body: Incoming) {
    let to_the_end = async { while let Some(Ok(_)) = body.frame().await {} };
    let _ = tokio::time::timeout(LONGEST_DISCARD, to_the_end).await;
}

pub(crate) async fn serve_plain(connection: Connection, client: Stream, version: Version) {
    let exchange = Exchange {
        connection,
        version,
        secure: None,
        line: Mutex::default(),
    };
    exchange.serve(client).await;
}

/// Asks the server first which of the `offered` protocols it speaks, and gives the client that.
pub(crate) async fn serve_tls(
    connection: Connection,
    client: Stream,
    target: Target,
    mut offered: Vec<Vec<u8>>,
) {
    let Some(authority) = &connection.proxy.authority else {
        return;
    };
    offered.retain(|it| [Version::Http1, Version::Http2].map(alpn).contains(it));
    // If this fails, the first request tries again, and its answer says why.
    let dialled = Line::secure(&connection, &target, offered.clone())
        .await
        .ok();
    let version = match &dialled {
        Some((_, version)) => *version,
        None if offered == [alpn(Version::Http2)] => Version::Http2,
        None => Version::Http1,
    };
    let chosen = Some(alpn(version)).filter(|it| offered.contains(it));
    let Ok(client) = authority.accept(client, &target.site, chosen).await else {
        return;
    };
    let exchange = Exchange {
        connection,
        version,
        secure: Some(target),
        line: Mutex::new(dialled.map(|(line, _)| line)),
    };
    exchange.serve(client).await;
}

impl Exchange {
    async fn serve(self, client: Stream) {
        let (exchange, client) = (Arc::new(self), TokioIo::new(client));
        let version = exchange.version;
        let service = service_fn(move |request: Request<Incoming>| {
            let exchange = Arc::clone(&exchange);
            Box::pin(async move {
                let (head, body) = request.into_parts();
                let mut unread = Some(body);
                let refusal = match exchange.answer(head, &mut unread).await {
                    Ok(response) => return Ok(response),
                    Err(refusal) => refusal,
                };
                if let Some(body) = unread.filter(|_| version == Version::Http2) {
                    discard(body).await;
                }
                refusal.into_response().ok_or("the server has hung up")
            })
        });
        if version == Version::Http2 {
            let mut builder = server::http2::Builder::new(TokioExecutor::new());
            builder
                .max_header_list_size(LONGEST_HEAD as u32)
                .auto_date_header(false);
            let _ = builder.serve_connection(client, service).await;
            return;
        }
        let mut builder = server::http1::Builder::new();
        builder.max_buf_size(LONGEST_HEAD).max_headers(MOST_HEADERS);
        builder.half_close(true).header_read_timeout(None);
        builder.preserve_header_case(true).auto_date_header(false);
        let mut serving = builder.serve_connection(client, service).with_upgrades();
        let ended = (&mut serving).await;
        // An answer that broke off must not look whole, so it gets no `close_notify`.
        if ended.as_ref().err().is_none_or(hyper::Error::is_parse)
            && let Some(parts) = serving.into_parts()
        {
            linger(parts.io.into_inner()).await;
        }
    }

    /// Takes the body out of `unread` once the request is allowed.
    async fn answer(
        &self,
        mut head: Parts,
        unread: &mut Option<Incoming>,
    ) -> Result<Response<Body>, Refusal> {
        let connection = &self.connection;
        let is_websocket = request::keep_to_http(&mut head)?;
        let target = self.target(&head).await?;
        let rules = connection.rules_on(&target);
        if !rules.is_empty() {
            request::check(
                connection,
                &rules,
                &head,
                &target.site,
                self.secure.is_some(),
            )
            .await?;
        }
        let body = unread.take().expect("a request is answered once");
        if self.version == Version::Http1
            && !body.is_end_stream()
            && request::may_ignore_body(&head.method)
        {
            head.headers
                .insert(header::CONNECTION, HeaderValue::from_static("close"));
        }
        let secrets = connection.proxy.secrets_of(&target.site, connection.port());
        let client: Option<hyper::upgrade::OnUpgrade> = head.extensions.remove();

        let (mut response, mut swaps) = self
            .send(head, body, &target, &secrets, is_websocket)
            .await?;
        swaps.extend(secrets.iter().flat_map(|it| it.hide.clone()));
        let scrubber = || (!secrets.is_empty()).then(|| Scrubber::new(swaps.clone()));
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            let upgrade = response.headers().get(header::UPGRADE);
            let is_agreed =
                is_websocket && upgrade.is_some_and(|it| request::is_word(it, "websocket"));
            let Some(client) = client.filter(|_| is_agreed) else {
                return Err(Refusal::bad_gateway(
                    "the server has switched protocols unasked",
                ));
            };
            let (server, sending) = (
                hyper::upgrade::on(&mut response),
                connection.uploads.sending(),
            );
            let progress = move || sending.note_progress();
            tokio::spawn(websocket::carry(client, server, scrubber(), progress));
        }
        if response.version() == hyper::Version::HTTP_10 {
            let usual = HeaderValue::from_static("close");
            response
                .headers_mut()
                .entry(header::CONNECTION)
                .or_insert(usual);
        }
        match scrubber() {
            Some(scrubber) => response::scrub(response, scrubber),
            None => Ok(response.map(|body| body.map_err(Into::into).boxed_unsync())),
        }
    }

    /// The server that the request names, if it may be reached on this connection.
    async fn target(&self, head: &Parts) -> Result<Target, Refusal> {
        let (connection, port) = (&self.connection, self.connection.port());
        let site = request::site(head)?.unwrap_or_else(|| connection.unnamed());
        match &self.secure {
            Some(target) if target.site == site => Ok(target.clone()),
            Some(target) => Err(Refusal::forbidden(format!(
                "this connection is to {}, and the request is for {site}",
                target.site
            ))),
            None => connection.target(&site).await.ok_or_else(|| {
                let help = format!("help: add --connect {site}:{port}");
                Refusal::forbidden(format!("{site} is not granted\n  {help}"))
            }),
        }
    }

    /// Returns the answer, and the swaps that undo what was done to this request's headers.
    async fn send(
        &self,
        mut head: Parts,
        body: Incoming,
        target: &Target,
        secrets: &[&Secret],
        is_websocket: bool,
    ) -> Result<(Response<Incoming>, Vec<Swap>), Refusal> {
        let mut slot = self.line.lock().await;
        let is_reusable = match &mut *slot {
            Some(line)
                if line.site == target.site && !(is_websocket && line.forwarder.is_some()) =>
            {
                line.sender.is_ready().await
            }
            _ => false,
        };
        let line = match slot.take().filter(|_| is_reusable) {
            Some(line) => slot.insert(line),
            None => slot.insert(self.dial(target, is_websocket).await?),
        };
        let mut undo = Vec::new();
        if !secrets.is_empty() {
            // What is compressed cannot be searched for the secret as it streams by.
            head.headers.insert(
                header::ACCEPT_ENCODING,
                HeaderValue::from_static("identity"),
            );
            head.headers.remove(header::SEC_WEBSOCKET_EXTENSIONS);
            if line.is_private {
                undo = secrets::reveal(secrets, &mut head.headers);
            }
        }
        let forwarder = line.forwarder;
        if let Some(upstream) = forwarder {
            address_to(upstream, &mut head, target, self.connection.port())?;
        }
        let sending = (!body.is_end_stream()).then(|| self.connection.uploads.sending());
        let body = body.map_err(BoxError::from).map_frame(move |frame| {
            sending.iter().for_each(|it| it.note_progress());
            frame
        });
        let request = Request::from_parts(head, body.boxed_unsync());
        let response = match &mut line.sender {
            Sender::Http1(sender) => sender.send_request(request).await,
            Sender::Http2(sender) => {
                let response = sender.send_request(request);
                drop(slot);
                response.await
            }
        };
        let response = response.map_err(|error| match error {
            // That is how hyper tells of a request body that is malformed.
            error if error.is_user() => Refusal::malformed("the request's body is malformed"),
            error if error.is_parse() => Refusal::bad_gateway("the server's answer is malformed"),
            _ => Refusal::HangUp,
        })?;
        if let Some(upstream) = forwarder
            && response.status() == StatusCode::PROXY_AUTHENTICATION_REQUIRED
        {
            let message = format!("the proxy {upstream} wants another user or password");
            self.connection.proxy.warn(message.clone());
            return Err(Refusal::bad_gateway(message));
        }
        Ok((response, undo))
    }

    async fn dial(&self, target: &Target, is_websocket: bool) -> Result<Line, Refusal> {
        let connection = &self.connection;
        let dialled = if self.secure.is_some() {
            match Line::secure(connection, target, vec![alpn(self.version)]).await {
                Ok((_, version)) if version != self.version => return Err(Refusal::HangUp),
                dialled => dialled.map(|(line, _)| line),
            }
        } else {
            Line::plain(connection, target, self.version, is_websocket).await
        };
        dialled.map_err(|cause| {
            let (site, port) = (&target.site, connection.port());
            let mut text = format!("cannot reach {site}:{port}: {cause}");
            let tls = cause.get_ref().and_then(|it| it.downcast_ref());
            if let Some(rustls::Error::InvalidCertificate(_)) = tls {
                text +=
                    "\n  help: if its CA is one that you trust, name that in ancho's SSL_CERT_FILE";
            }
            Refusal::bad_gateway(text)
        })
    }
}

/// Writes a request as an upstream proxy takes it: with the whole URL, and the password.
fn address_to(
    upstream: &Upstream,
    head: &mut Parts,
    target: &Target,
    port: u16,
) -> Result<(), Refusal> {
    if head.method == Method::TRACE {
        return Err(Refusal::forbidden(
            "TRACE would show what is sent to the upstream proxy",
        ));
    }
    let name = target.name.as_deref().unwrap_or_default();
    let port = if port == 80 {
        String::new()
    } else {
        format!(":{port}")
    };
    let path = head.uri.path_and_query().map(|it| it.as_str());
    let path = path.filter(|it| it.starts_with('/')).unwrap_or("/");
    head.uri = format!("http://{name}{port}{path}")
        .parse()
        .map_err(Refusal::malformed)?;
    head.headers.remove(header::PROXY_AUTHORIZATION);
    if let Some(login) = tunnel::authorization(upstream) {
        let login = HeaderValue::try_from(login).map_err(Refusal::malformed)?;
        head.headers.insert(header::PROXY_AUTHORIZATION, login);
    }
    Ok(())
}

impl Line {
    async fn secure(
        connection: &Connection,
        target: &Target,
        protocols: Vec<Vec<u8>>,
    ) -> io::Result<(Line, Version)> {
        let verifier = connection
            .proxy
            .verifier
            .as_ref()
            .ok_or(io::ErrorKind::Unsupported)?;
        let server = dial::dial(connection, target, Kind::Tls).await?.server;
        let (server, version) = verifier
            .connect(server.into(), &target.site, protocols)
            .await?;
        let line = Line {
            site: target.site.clone(),
            sender: Sender::over(server, version).await?,
            is_private: true,
            forwarder: None,
        };
        Ok((line, version))
    }

    async fn plain(
        connection: &Connection,
        target: &Target,
        version: Version,
        is_websocket: bool,
    ) -> io::Result<Line> {
        // An HTTP proxy takes plain requests itself. For anything else it must open a tunnel.
        let forwarder =
            dial::upstream(connection, target, Kind::Http).map(|(upstream, _)| upstream);
        let forwarder = forwarder
            .filter(|it| it.scheme != Scheme::Socks && version == Version::Http1 && !is_websocket);
        let (server, is_loopback) = match forwarder {
            Some(upstream) => (
                tunnel::to_upstream(connection.proxy, upstream).await?,
                false,
            ),
            None => {
                let dialled = dial::dial(connection, target, Kind::Http).await?;
                (dialled.server, dialled.is_loopback)
            }
        };
        // With no certificate, only the way to the server shows that it is the one that was named.
        let is_as_named = match &target.site {
            Site::Name(name) => target.name.as_ref() == Some(name),
            Site::Address(address) => target.name.is_none() && target.address == Some(*address),
        };
        let port = connection.port();
        let is_private = is_loopback
            && is_as_named
            && !connection.proxy.secrets.is_empty()
            && connection.ask(Question::IsOutside { port }).await == Answer::Yes;
        Ok(Line {
            site: target.site.clone(),
            sender: Sender::over(server.into(), version).await?,
            is_private,
            forwarder,
        })
    }
}

impl Sender {
    async fn over(server: Stream, version: Version) -> io::Result<Sender> {
        let server = TokioIo::new(server);
        if version == Version::Http2 {
            let mut builder = client::http2::Builder::new(TokioExecutor::new());
            builder.max_header_list_size(LONGEST_ANSWER_HEAD as u32);
            let (sender, work) = builder.handshake(server).await.map_err(io::Error::other)?;
            tokio::spawn(work);
            return Ok(Sender::Http2(sender));
        }
        let mut builder = client::http1::Builder::new();
        builder
            .max_buf_size(LONGEST_ANSWER_HEAD)
            .max_headers(MOST_HEADERS);
        // Clients put up with these in an answer, so the proxy must too.
        builder.allow_obsolete_multiline_headers_in_responses(true);
        builder.allow_spaces_after_header_name_in_responses(true);
        builder.preserve_header_case(true);
        let (sender, work) = builder.handshake(server).await.map_err(io::Error::other)?;
        tokio::spawn(work.with_upgrades());
        Ok(Sender::Http1(sender))
    }

    /// Waits until it can take a request, and says whether it is still open.
    async fn is_ready(&mut self) -> bool {
        match self {
            Sender::Http1(sender) => sender.ready().await.is_ok(),
            Sender::Http2(sender) => sender.ready().await.is_ok(),
        }
    }
}
