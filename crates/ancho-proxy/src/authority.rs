//! The run's CA, and TLS with the sandbox in a server's name. No key leaves this process's memory.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use ancho_http::Site;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType};
use rcgen::{ExtendedKeyUsagePurpose, IsCa, KeyPair, KeyUsagePurpose, PublicKeyData};
use rustls::ServerConfig;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};
use tokio_rustls::TlsAcceptor;

use crate::stream::Stream;
use crate::{BoxError, lock, tunnel, verify};

const DAY: Duration = Duration::from_secs(24 * 60 * 60);
/// A program may run under `faketime`, and the clock may be set back during the run.
const CLOCK_SKEW: Duration = DAY.saturating_mul(7);
/// With the skew, under the 398 days beyond which some clients refuse a certificate.
const LIFETIME: Duration = DAY.saturating_mul(390);
const MOST_SITES: usize = 256;

pub(crate) struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    sites: Mutex<HashMap<Site, ServerConfig>>,
}

fn parameters(common_name: &str, names: Vec<String>) -> Result<CertificateParams, BoxError> {
    let mut parameters = CertificateParams::new(names)?;
    parameters.distinguished_name = DistinguishedName::new();
    (parameters.distinguished_name).push(DnType::CommonName, common_name);
    parameters.not_before = (SystemTime::now() - CLOCK_SKEW).into();
    parameters.not_after = (SystemTime::now() + LIFETIME).into();
    Ok(parameters)
}

impl Authority {
    pub(crate) fn new() -> Result<Authority, BoxError> {
        let key = KeyPair::generate()?;
        // Clients find an issuer by its name, so no two runs may share one.
        let tag: String = key.der_bytes()[1..9]
            .iter()
            .map(|it| format!("{it:02x}"))
            .collect();
        let mut parameters = parameters(&format!("ancho run {tag}"), Vec::new())?;
        parameters.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        parameters.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        Ok(Authority {
            issuer: CertifiedIssuer::self_signed(parameters, key)?,
            sites: Mutex::default(),
        })
    }

    pub(crate) fn certificate(&self) -> &CertificateDer<'static> {
        self.issuer.der()
    }

    fn config(&self, site: &Site) -> Result<ServerConfig, BoxError> {
        let mut sites = lock(&self.sites);
        if let Some(config) = sites.get(site) {
            return Ok(config.clone());
        }
        let name = match site {
            Site::Name(name) => name.clone(),
            Site::Address(address) => address.to_string(),
        };
        // A common name has at most 64 characters. Clients go by the alternative name.
        let mut parameters = parameters(&name[..name.len().min(64)], vec![name.clone()])?;
        parameters.is_ca = IsCa::ExplicitNoCa;
        parameters.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        parameters.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        // Python 3.13 refuses a certificate without it.
        parameters.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate()?;
        let chain = vec![parameters.signed_by(&key, &self.issuer)?.into()];
        let config = ServerConfig::builder_with_provider(verify::provider())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, PrivatePkcs8KeyDer::from(key.serialize_der()).into())?;
        if sites.len() >= MOST_SITES {
            sites.clear();
        }
        sites.insert(site.clone(), config.clone());
        Ok(config)
    }

    /// Shakes hands with `client` as `site`, and chooses `protocol` by ALPN.
    pub(crate) async fn accept(
        &self,
        client: Stream,
        site: &Site,
        protocol: Option<Vec<u8>>,
    ) -> Result<Stream, BoxError> {
        let mut config = self.config(site)?;
        config.alpn_protocols.extend(protocol);
        let accepting = TlsAcceptor::from(Arc::new(config)).accept(client);
        Ok(Stream::new(tunnel::in_time(accepting).await?))
    }
}
