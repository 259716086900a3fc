use ancho_testkit::Scene;

use crate::hosts::{needs_own_network, online};
use crate::page::{lines, page};
use crate::{SERVE_SELF, shell};

page! { "docs/network.md":
    "The network" => first_examples,
    "Behind a proxy" => behind_a_proxy,
    "Through a SOCKS server" => socks,
    "A socket filter" => socket_filter,
}

fn first_examples(t: &Scene, [commands]: [&str; 1]) {
    let [fetch, serve, test] = lines(commands);
    let package = serde_json::json!({ "scripts": { "test": SERVE_SELF } });
    t.put("package.json", package.to_string());
    assert!(shell(t, test).succeeds().ends_with("\nserved\n"));

    needs_own_network!();
    t.put("index.html", "index\n");
    let script = format!(
        "{fetch}\n{serve} >&2 &\nuntil curl -s localhost:8000; do kill -0 $!; sleep 0.05; done; kill $!"
    );
    assert_eq!(online(t, &script), "page\nindex\n");
}

fn behind_a_proxy(t: &Scene, [commands]: [&str; 1]) {
    needs_own_network!();
    t.put("proxy.conf", "Port 3128\nBasicAuth me password\n");
    let script = format!(
        "echo '127.0.0.1 proxy.example.org' >>/etc/hosts
        stdbuf -oL tinyproxy -d -c proxy.conf >proxy.log 2>&1 &
        until ss -Hltn | grep -q :3128; do kill -0 $!; sleep 0.05; done
        {commands}
        grep -q 'CONNECT example.org:443' proxy.log; kill -9 $!"
    );
    assert_eq!(online(t, &script), "page\n");
}

fn socks(t: &Scene, [command]: [&str; 1]) {
    needs_own_network!();
    let script = format!(
        "microsocks -i 127.0.0.1 >socks.log 2>&1 &
        until ss -Hltn | grep -q :1080; do kill -0 $!; sleep 0.05; done
        {command}
        until grep -q 'connected to 203.0.113.3:443' socks.log; do sleep 0.05; done; kill $!"
    );
    assert_eq!(online(t, &script), "page\n");
}

fn socket_filter(t: &Scene, [command]: [&str; 1]) {
    let port = t.free_port("PORT").to_string();
    let server = "#!/usr/bin/python3 -ISu\nimport socket\nit = socket.socket(type=socket.SOCK_DGRAM)\n\
        it.bind(('127.0.0.1', $PORT)); print('ready'); print(it.recv(9).decode())\n";
    t.put_program("server", t.expand(server));
    let mut server = shell(t, &command.replace("9000", &port)).spawn();
    assert_eq!(server.read_line(), "ready");
    let client = std::net::UdpSocket::bind("127.0.0.1:0").unwrap();
    for word in ["xenon", "neon"] {
        client
            .send_to(word.as_bytes(), format!("127.0.0.1:{port}"))
            .unwrap();
    }
    assert_eq!(server.wait().stdout, "neon\n");
}
