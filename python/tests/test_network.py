import http.server
import threading

import pytest

import ancho


@pytest.fixture
def server():
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            server.keys.append(self.headers["X-Key"])
            self.send_response(204)
            self.end_headers()

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.keys = []
        thread = threading.Thread(target=server.serve_forever, args=[0.01])
        thread.start()
        yield server
        server.shutdown()
        thread.join()


def test_a_secret_is_sent_and_a_refused_request_is_a_denial(engine, server, monkeypatch):
    monkeypatch.setenv("SOURCE", "the-real-value")
    host = f"127.0.0.1:{server.server_port}"
    secrets = [{"name": "KEY", "hosts": [host], "command": "echo $SOURCE"}]
    with ancho.Sandbox(engine=engine, http=f"GET http://{host}/**", secrets=secrets) as box:
        assert box.env["KEY"].startswith("ancho-")
        box.run(f'curl -fsS -H "X-Key: $KEY" http://{host}/', shell=True, check=True)
        assert server.keys == ["the-real-value"]
        refused = box.run(["curl", "-fsS", "-X", "DELETE", f"http://{host}/a"])
        assert refused.returncode != 0
        assert refused.denials[0].url == f"http://{host}/a"


def test_a_host_that_is_not_granted_is_a_denial(box, server):
    host = f"127.0.0.1:{server.server_port}"
    result = box.run(["curl", "-fsS", f"http://{host}/"])
    assert (result.returncode != 0, server.keys) == (True, [])
    assert result.denials[0].flag == f"--connect localhost:{server.server_port}"
