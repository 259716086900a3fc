//! Copies of the sandbox's trust stores, with the run's CA added.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use ancho_proxy_link::wire::{Stores, Trust};
use base64::prelude::{BASE64_STANDARD, Engine};
use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use crate::BoxError;

const LARGEST_STORE: u64 = 8 << 20;

/// The magic number and the version of Java's JKS format, which every Java reads.
const JKS: [u8; 8] = [0xfe, 0xed, 0xfe, 0xed, 0, 0, 0, 2];
const JKS_TRUSTED_CERTIFICATE: u32 = 2;
const JKS_DIGEST_LENGTH: usize = 20;
const JKS_PASSWORD: &str = "changeit";
const JKS_SALT: &[u8] = b"Mighty Aphrodite";

/// What cannot be read adds no trust, as it would have added none in the sandbox.
fn read(path: &Path) -> Vec<u8> {
    let mut bytes = Vec::new();
    let _ = File::open(path).and_then(|file| file.take(LARGEST_STORE).read_to_end(&mut bytes));
    bytes
}

/// Of the bundles only the certificates are kept, so a key in the same file stays out.
pub(crate) fn with_ca(
    stores: &Stores,
    roots: &[CertificateDer<'static>],
    ca: &CertificateDer<'static>,
) -> Result<Trust, BoxError> {
    let mut all: Vec<CertificateDer<'_>> = vec![ca.clone()];
    for path in &stores.bundles {
        all.extend(CertificateDer::pem_slice_iter(&read(path)).flatten());
    }
    let mut seen = BTreeSet::new();
    let all = all.iter().chain(roots).map(|it| it.as_ref());
    let all: Vec<&[u8]> = all.filter(|it| seen.insert(*it)).collect();
    let java = stores.java.iter().map(|path| java_store(&read(path), &all));
    Ok(Trust {
        bundle: all.iter().flat_map(|it| pem(it)).collect(),
        java: java.collect(),
    })
}

fn pem(certificate: &[u8]) -> Vec<u8> {
    let text = BASE64_STANDARD.encode(certificate);
    let mut lines: Vec<&[u8]> = vec![b"-----BEGIN CERTIFICATE-----"];
    lines.extend(text.as_bytes().chunks(64));
    lines.push(b"-----END CERTIFICATE-----\n");
    lines.join(&b'\n')
}

/// A JKS store with `certificates`, after the entries of `original` if that is JKS too.
fn java_store(original: &[u8], certificates: &[&[u8]]) -> Vec<u8> {
    let kept = original.strip_prefix(&JKS).and_then(|rest| {
        let (count, rest) = rest.split_first_chunk()?;
        let (entries, _) = rest.split_last_chunk::<JKS_DIGEST_LENGTH>()?;
        Some((u32::from_be_bytes(*count), entries))
    });
    let (count, entries) = kept.unwrap_or_default();
    let count = count.saturating_add(certificates.len() as u32);
    let mut store = [&JKS[..], &count.to_be_bytes(), entries].concat();
    let text = |text: &str| [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat();
    for (number, certificate) in certificates.iter().enumerate() {
        let (alias, date) = (format!("ancho-{number}"), 0u64);
        store.extend(JKS_TRUSTED_CERTIFICATE.to_be_bytes());
        store.extend(text(&alias));
        store.extend(date.to_be_bytes());
        store.extend(text("X.509"));
        store.extend((certificate.len() as u32).to_be_bytes());
        store.extend(*certificate);
    }
    let password: Vec<u8> = JKS_PASSWORD
        .encode_utf16()
        .flat_map(u16::to_be_bytes)
        .collect();
    let signed = [&password, JKS_SALT, &store].concat();
    store.extend(digest(&SHA1_FOR_LEGACY_USE_ONLY, &signed).as_ref());
    store
}
