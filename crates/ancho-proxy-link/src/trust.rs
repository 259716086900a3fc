//! Giving the sandbox its placeholders, and making it trust the run's CA.
//!
//! Programs find their trust in three ways: by a variable, in the system's bundle, or in Java's
//! store. So each variable is set, and each file is covered by a copy that has the CA too.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use ancho_plan::maps::on_host;
use ancho_plan::requests::{Origin, Request, Requests, Source};
use ancho_plan::{Environment, Error, Resolver};
use ancho_policy::{Network, Rights};
use rustix::fs::FileType;

use crate::process::Process;
use crate::wire::Stores;
use crate::{Link, secrets};

pub(crate) type Variables = Vec<(OsString, OsString)>;

const VARIABLES: [&str; 14] = [
    "SSL_CERT_FILE",
    "AWS_CA_BUNDLE",
    "CARGO_HTTP_CAINFO",
    "CLOUDSDK_CORE_CUSTOM_CA_CERTS_FILE",
    "CODEX_CA_CERTIFICATE",
    "CURL_CA_BUNDLE",
    "DENO_CERT",
    "GIT_SSL_CAINFO",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    "HTTPLIB2_CA_CERTS",
    "NIX_SSL_CERT_FILE",
    "NODE_EXTRA_CA_CERTS",
    "PIP_CERT",
    "REQUESTS_CA_BUNDLE",
];

/// Variables that are replaced only if they name a file. Without one, the tool goes by those above
/// or by a project's own setting, which a variable would override.
const OVERRIDES: [&str; 3] = [
    "BUNDLE_SSL_CA_CERT",
    "CONDA_SSL_VERIFY",
    "npm_config_cafile",
];

/// The system's bundle, on one distribution or another.
const BUNDLES: [&str; 5] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];

const JAVA_STORES: [&str; 2] = [
    "/etc/ssl/certs/java/cacerts",
    "/etc/pki/ca-trust/extracted/java/cacerts",
];

impl Link {
    /// Starts a proxy that opens hosts. The certificates that the sandbox is to trust go in
    /// `folder`, which is new and private, and into its `requests` and `environment`.
    pub fn start_with_ca(
        &self,
        network: &Network,
        folder: &Path,
        requests: &mut Requests,
        environment: &mut Environment,
        resolver: &mut Resolver,
    ) -> Result<(), Error> {
        let (names, secrets): (Vec<_>, Vec<_>) = secrets::fetch(network)?.into_iter().unzip();
        let placeholders = secrets.iter().map(|it| it.placeholder.clone().into());
        let placeholders = names
            .into_iter()
            .map(Into::into)
            .zip(placeholders)
            .collect();

        let java = java_stores(environment, requests, resolver);
        let java = files(java, requests, resolver);
        let mut bundles = files(BUNDLES.map(Into::into).into(), requests, resolver);
        let mut names = VARIABLES.to_vec();
        for name in OVERRIDES {
            let path = Vec::from_iter(environment.get(name).map(PathBuf::from));
            if !files(path, requests, resolver).is_empty() {
                names.push(name);
            }
        }
        let named = names.iter().filter_map(|name| environment.get(name));
        let named = files(named.map(Into::into).collect(), requests, resolver);
        let on_host = |path: &PathBuf| on_host(&requests.maps, path);
        let stores = Stores {
            bundles: bundles.iter().chain(&named).map(on_host).collect(),
            java: java.iter().map(on_host).collect(),
        };
        let process = Process::start(self, secrets, Some(stores))?;
        let trust = process.trust()?;
        self.process.get_or_init(|| Some(process));

        if bundles.is_empty() {
            bundles.push(BUNDLES[0].into());
        }
        let variables = names
            .iter()
            .map(|name| (name.into(), bundles[0].clone().into()));
        set(
            environment,
            self.trust_variables.get_or_init(|| variables.collect()),
        );
        set(environment, &placeholders);
        let bundles = bundles.into_iter().map(|path| (path, &trust.bundle));
        for (number, (path, content)) in
            bundles.chain(java.into_iter().zip(&trust.java)).enumerate()
        {
            let copy = folder.join(number.to_string());
            std::fs::write(&copy, content)
                .map_err(|cause| Error::cannot("write the run's certificates", cause))?;
            requests.by_path.insert(path, shown_from(copy));
        }
        Ok(())
    }

    /// Has a nested sandbox trust what the outer one does, unless it has chosen for itself.
    pub fn pass_trust_on(&self, environment: &mut Environment) {
        for (name, value) in self.trust_variables.get().into_iter().flatten() {
            environment.suggest(name, value);
        }
    }
}

fn set(environment: &mut Environment, variables: &Variables) {
    *environment = Environment::of(&[&environment.pairs()[..], variables].concat());
}

fn shown_from(copy: PathBuf) -> Request {
    Request {
        source: Source::Host(copy),
        kind: Some(FileType::RegularFile),
        privileges: vec![Rights::READ_ONLY.difference(Rights::EXEC).into()],
        replaces: true,
        origin: Origin::System,
    }
}

/// The regular files to which `paths` lead in the sandbox, each once.
fn files(paths: Vec<PathBuf>, requests: &Requests, resolver: &mut Resolver) -> Vec<PathBuf> {
    let (mut files, mut seen) = (Vec::new(), BTreeSet::new());
    for path in paths {
        if let Ok(found) = resolver.resolve_through(&requests.maps, &path)
            && found.kind == Some(FileType::RegularFile)
            && seen.insert(found.path.clone())
        {
            files.push(found.path);
        }
    }
    files
}

/// Where the system's Java, that of `JAVA_HOME` and those on `PATH` may keep their stores.
fn java_stores(
    environment: &Environment,
    requests: &Requests,
    resolver: &mut Resolver,
) -> Vec<PathBuf> {
    let folders = std::env::split_paths(environment.get("PATH").unwrap_or_default());
    let programs = files(
        folders.map(|it| it.join("java")).collect(),
        requests,
        resolver,
    );
    let homes = programs.iter().filter_map(|it| it.parent()?.parent());
    let mut stores: Vec<PathBuf> = JAVA_STORES.map(Into::into).into();
    for home in homes.chain(environment.get("JAVA_HOME").map(Path::new)) {
        stores.extend(["lib", "jre/lib"].map(|it| home.join(it).join("security/cacerts")));
    }
    stores
}
