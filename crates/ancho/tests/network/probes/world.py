"""Runs a shell script in a network of its own, with a name server and web servers on loopback.

Start it under `unshare -Urmn`. It logs each query to `queries` and each request to `requests`.
The web servers send the files of `site`, and one word for any other path.
"""

import http.server
import pathlib
import socket
import ssl
import subprocess
import sys
import threading

ZONE = {
    "granted.test": "203.0.113.1",
    "deep.sub.granted.test": "203.0.113.1",
    "other.test": "203.0.113.2",
    "private.test": "10.0.0.1",
    "db.prod.corp.test": "203.0.113.2",
    "many.test": " ".join(f"203.0.113.{last}" for last in range(1, 21)),
    "more.test": " ".join(f"203.0.113.{last}" for last in range(1, 61)),
    "x.granted.test.corp.test": "203.0.113.2",
    "example.org": "203.0.113.3",
    "api.example.org": "203.0.113.1",
    "registry.example.org": "203.0.113.1",
}

# Nothing of the machine's own network is in reach, and /etc is this script's to arrange.
SETUP = """
ip link set lo up
for address in 203.0.113.1 203.0.113.2 203.0.113.3 10.0.0.1; do ip address add $address dev lo; done
mkdir -p etc/ssl/certs elsewhere
cp -P /etc/passwd /etc/ld.so.cache etc
for kept in /etc/alternatives /etc/java*; do cp -RP $kept etc; done
echo 'hosts: files dns' >etc/nsswitch.conf
echo '127.0.0.1 localhost listed.test' >etc/hosts
printf 'nameserver 127.0.0.53\nsearch corp.test\n' >elsewhere/resolv.conf
echo hidden >elsewhere/secret
openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=granted.test \
    -addext subjectAltName=DNS:granted.test,DNS:example.org,DNS:*.example.org \
    -keyout key.pem -out elsewhere/bundle.crt 2>/dev/null
ln -s "$PWD/elsewhere/resolv.conf" etc/resolv.conf
ln -s "$PWD/elsewhere/bundle.crt" etc/ssl/certs/ca-certificates.crt
mount --bind etc /etc
: >queries; : >requests
"""


def log(file, line):
    with open(file, "a") as lines:
        print(line, file=lines)


def answer_queries(server):
    while True:
        query, client = server.recvfrom(512)
        labels, end = [], 12
        while query[end]:
            labels.append(query[end + 1 : end + 1 + query[end]].decode())
            end += query[end] + 1
        name = ".".join(labels)
        log("queries", name)
        addresses = ZONE.get(name, "").split() if query[end + 2] == 1 else []
        start = b"\xc0\x0c\0\1\0\1\0\0\0\x3c\0\4"
        records = b"".join(start + socket.inet_aton(address) for address in addresses)
        code = 2 if name.startswith("failing.") else 0 if name in ZONE else 3
        header = bytes([0x81, 0x80 | code, 0, 1, 0, len(addresses), 0, 0, 0, 0])
        server.sendto(query[:2] + header + query[12 : end + 5] + records, client)


class Page(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        log("requests", self.connection.getsockname()[0])
        file = pathlib.Path("site" + self.path)
        body = file.read_bytes() if file.is_file() else b"page\n"
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


subprocess.run(["sh", "-ec", SETUP], check=True)
names = socket.socket(type=socket.SOCK_DGRAM)
names.bind(("127.0.0.53", 53))
threading.Thread(target=answer_queries, args=(names,), daemon=True).start()
plain, secure = (http.server.ThreadingHTTPServer(("", port), Page) for port in (80, 443))
context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain("elsewhere/bundle.crt", "key.pem")
secure.socket = context.wrap_socket(secure.socket, server_side=True)
for server in plain, secure:
    threading.Thread(target=server.serve_forever, daemon=True).start()
# Starting the servers looked this machine's own name up.
open("queries", "w").close()
ordinary = ["unshare", "--map-user=1000", "--map-group=1000"]
sys.exit(subprocess.run([*ordinary, "sh", "-c", sys.argv[1]], check=False).returncode)
