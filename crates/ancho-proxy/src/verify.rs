//! TLS with a server, whose certificate is checked against the user's trust store.

use std::io;
use std::sync::Arc;

use ancho_http::Site;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, CryptoProvider, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, Error};
use rustls::{RootCertStore, SignatureScheme};
use tokio_rustls::TlsConnector;

use crate::opening::Version;
use crate::stream::Stream;
use crate::{BoxError, tunnel};

pub(crate) struct Verifier {
    config: Arc<ClientConfig>,
    store: Arc<Store>,
}

#[derive(Debug)]
struct Store {
    certificates: Vec<CertificateDer<'static>>,
    anchors: RootCertStore,
    algorithms: WebPkiSupportedAlgorithms,
}

/// `ring` has no post-quantum key exchange, for which rustls deprecates it. Its rival needs a large
/// C library to be built.
#[allow(deprecated)]
pub(crate) fn provider() -> Arc<CryptoProvider> {
    Arc::new(crypto::ring::default_provider())
}

impl Verifier {
    /// Reads `SSL_CERT_FILE` and `SSL_CERT_DIR` if one is set, and otherwise the system's store.
    pub(crate) fn of_user() -> Result<Verifier, BoxError> {
        let provider = provider();
        let certificates = rustls_native_certs::load_native_certs().certs;
        let mut anchors = RootCertStore::empty();
        anchors.add_parsable_certificates(certificates.iter().cloned());
        let store = Arc::new(Store {
            certificates,
            anchors,
            algorithms: provider.signature_verification_algorithms,
        });
        let config = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(store.clone())
            .with_no_client_auth();
        let config = Arc::new(config);
        Ok(Verifier { config, store })
    }

    pub(crate) fn roots(&self) -> &[CertificateDer<'static>] {
        &self.store.certificates
    }

    /// Shakes hands with `site` over `stream`, offering these `protocols` by ALPN.
    pub(crate) async fn connect(
        &self,
        stream: Stream,
        site: &Site,
        protocols: Vec<Vec<u8>>,
    ) -> io::Result<(Stream, Version)> {
        let name = match site {
            Site::Name(name) => ServerName::try_from(name.clone()).map_err(io::Error::other)?,
            Site::Address(address) => ServerName::from(*address),
        };
        let connector = TlsConnector::from(Arc::clone(&self.config));
        let secure = tunnel::in_time(connector.with_alpn(protocols).connect(name, stream)).await?;
        let version = match secure.get_ref().1.alpn_protocol() {
            Some(b"h2") => Version::Http2,
            _ => Version::Http1,
        };
        Ok((Stream::new(secure), version))
    }
}

/// Whether the only fault found so far, the dates having passed, is that the certificate is a CA's.
fn is_only_a_ca(error: &Error) -> bool {
    let Error::InvalidCertificate(CertificateError::Other(other)) = error else {
        return false;
    };
    other.0.downcast_ref() == Some(&webpki::Error::CaUsedAsEndEntity)
}

/// rustls's own checks, with the one exception that OpenSSL and Go make too.
impl ServerCertVerifier for Store {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let (parsed, algorithms) = (ParsedCertificate::try_from(leaf)?, self.algorithms.all);
        match verify_server_cert_signed_by_trust_anchor(
            &parsed,
            &self.anchors,
            chain,
            now,
            algorithms,
        ) {
            // `openssl req -x509` marks its certificate as a CA. The user trusts this very one.
            Err(error) if is_only_a_ca(&error) && self.certificates.contains(leaf) => {}
            Err(error) if is_only_a_ca(&error) => {
                return Err(CertificateError::UnknownIssuer.into());
            }
            verified => verified?,
        }
        verify_server_name(&parsed, name)?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls12_signature(message, leaf, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls13_signature(message, leaf, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
