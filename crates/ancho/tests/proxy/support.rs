//! A web server outside the sandbox, and clients for inside it.

use ancho_testkit::{Cmd, Running, Scene};

/// The value of `$KEY` in ancho's environment.
pub const KEY: &str = "sk-live-0123456789/abcdefghij+KLMNOPQRST";

const HOSTS: &str = "127.0.0.1 localhost api.test shared.test\n127.0.0.2 other.test\n";

const CERTIFICATES: &str = "cd $O
new='openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes'
$new -subj /CN=root -addext keyUsage=keyCertSign -keyout root.key -out root.pem
$new -subj /CN=site -keyout site.key -out site.pem -CA root.pem -CAkey root.key \
    -addext basicConstraints=CA:FALSE \
    -addext subjectAltName=DNS:localhost,DNS:api.test,DNS:shared.test,DNS:other.test,IP:127.0.0.1";

/// `probes/site.js`, which has TLS on port `$S` and none on port `$P`, for each name in `HOSTS`.
pub struct Site<'a> {
    t: &'a Scene,
    _server: Running,
}

impl<'a> Site<'a> {
    pub fn start(t: &'a Scene) -> Site<'a> {
        t.put("$O/hosts", HOSTS);
        t.put("$O/requests", "");
        t.put("$O/site.js", include_str!("probes/site.js"));
        t.sh(CERTIFICATES).succeeds();
        t.free_port("S");
        t.free_port("P");
        let mut server = t.command("node $O/site.js $S $P").current_dir(&t.o).spawn();
        assert_eq!(server.read_line(), "ready");
        Site { t, _server: server }
    }

    /// `ancho run` with these arguments, for a user who has the key and trusts the server's CA.
    pub fn run(&self, arguments: &str) -> Cmd {
        let run = self
            .t
            .run(&format!("--map /etc/hosts=$O/hosts {arguments}"));
        run.env("KEY", KEY)
            .env("SSL_CERT_FILE", self.t.path("$O/root.pem"))
    }

    pub fn sh(&self, flags: &str, script: &str) -> Cmd {
        self.run(&format!("{flags} -- sh -c"))
            .arg(self.t.expand(script))
    }

    /// Runs `script` in a sandbox, after `probes/client.py`.
    pub fn python(&self, flags: &str, script: &str) -> Cmd {
        self.run(&format!("{flags} -- python3 -ISuc"))
            .arg(self.client(script))
    }

    pub fn python_outside(&self, script: &str) -> Cmd {
        let python = self.t.command("python3 -ISuc").arg(self.client(script));
        python.env("SSL_CERT_FILE", self.t.path("$O/root.pem"))
    }

    fn client(&self, script: &str) -> String {
        self.t
            .expand(&format!("{}\n{script}", include_str!("probes/client.py")))
    }

    /// One field of each request that the server has had, or `-`.
    pub fn seen(&self, field: &str) -> Vec<String> {
        let field = |line: &str| {
            let request: serde_json::Value = serde_json::from_str(line).unwrap();
            request[field].as_str().unwrap_or("-").to_owned()
        };
        self.t.read("$O/requests").lines().map(field).collect()
    }

    pub fn forget(&self) {
        self.t.put("$O/requests", "");
    }
}

/// Runs `script` in the network of `network/probes/world.py`, which has ports 443 and 80.
pub fn in_own_network(t: &Scene, script: &str) -> Cmd {
    let world = t.command("unshare -Urmn python3 -ISc");
    let world = world.arg(include_str!("../network/probes/world.py"));
    world
        .arg(t.expand(&format!("cd $W; {script}")))
        .current_dir(&t.o)
}

macro_rules! needs_own_network {
    () => {
        if !ancho_testkit::Host::allows_views() {
            ancho_testkit::skip!("this host allows no user and network namespaces");
        }
    };
}
pub(crate) use needs_own_network;

/// Makes a test for each engine. Few of these tests depend on how calls are intercepted.
macro_rules! both_engines {
    ($(#[$meta:meta])* fn $test:ident $($rest:tt)+) => {
        $(#[$meta])* fn $test $($rest)+
        ancho_testkit::variants!($test: view = Variant::VIEW, agent = Variant::AGENT);
    };
}
pub(crate) use both_engines;
