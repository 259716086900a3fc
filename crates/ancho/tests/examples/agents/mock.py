"""mock.py FOLDER COMMAND...: runs a coding agent against a scripted model.

Start it in new user, mount and network namespaces, with their capabilities. Loopback is the only
interface there, and the vendors' names lead to this server. Its certificate is FOLDER/ca.crt, and
each request is added to FOLDER/requests as a line of JSON.

The model changes `tea` to `milk` in notes.txt with the agent's editing tool, runs CHECK with its
shell tool, and says `Finished.`
"""

import json
import os
import ssl
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

HOSTS = ["api.anthropic.com", "api.openai.com", "chatgpt.com", "generativelanguage.googleapis.com"]
CHECK = "sh ./check"
NOTES = os.path.abspath("notes.txt")
PATCH = "*** Begin Patch\n*** Update File: notes.txt\n@@\n-tea\n+milk\n*** End Patch\n"
folder, *command = sys.argv[1:]


def anthropic(request):
    tools = [tool["name"] for tool in request.get("tools", [])]
    steps = []
    if "Edit" in tools:
        steps = [
            ("Read", {"file_path": NOTES}),
            ("Edit", {"file_path": NOTES, "old_string": "tea", "new_string": "milk"}),
            ("Bash", {"command": CHECK}),
        ]
    elif "edit" in tools:
        steps = [
            ("read", {"filePath": NOTES}),
            ("edit", {"filePath": NOTES, "oldString": "tea", "newString": "milk"}),
            ("bash", {"command": CHECK, "description": "Check"}),
        ]
    done = json.dumps(request["messages"]).count('"type": "tool_result"')
    if done < len(steps):
        name, arguments = steps[done]
        block = {"type": "tool_use", "id": f"toolu_{done}", "name": name, "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(arguments)}
    else:
        block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": "Finished."}
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"id": f"msg_{done}", "type": "message", "role": "assistant", "content": []}
    reason = "tool_use" if done < len(steps) else "end_turn"
    return [
        {"type": "message_start", "message": message | {"model": request["model"], "usage": usage}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage},
        {"type": "message_stop"},
    ]


def openai(request):
    commands = [f"apply_patch <<'END'\n{PATCH}END", CHECK]
    done = sum(item.get("type") == "function_call_output" for item in request["input"])
    if done < len(commands):
        item = {"type": "function_call", "call_id": f"call_{done}", "name": "exec_command"}
        item["arguments"] = json.dumps({"cmd": commands[done], "yield_time_ms": 30000})
    else:
        item = {"type": "message", "role": "assistant", "id": "message"}
        item["content"] = [{"type": "output_text", "text": "Finished."}]
    return [
        {"type": "response.created", "response": {"id": f"response_{done}"}},
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": {"id": f"response_{done}"}},
    ]


def google(request):
    change = {"old_string": "tea", "new_string": "milk", "instruction": "Change the drink."}
    steps = [("replace", change | {"file_path": NOTES}), ("run_shell_command", {"command": CHECK})]
    done = json.dumps(request["contents"]).count('"functionResponse"')
    part = {"text": "Finished."}
    if request.get("tools") and done < len(steps):
        part = {"functionCall": dict(zip(["name", "args"], steps[done]))}
    content = {"role": "model", "parts": [part]}
    return [{"candidates": [{"content": content, "finishReason": "STOP"}]}]


MODELS = {"/v1/messages": anthropic, "/v1/responses": openai, ":streamGenerateContent": google}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        with open(f"{folder}/requests", "a") as log:
            record = {"path": self.path, "headers": dict(self.headers), "body": body}
            log.write(json.dumps(record) + "\n")
        path = self.path.partition("?")[0]
        model = next((it for end, it in MODELS.items() if path.endswith(end) and body), None)
        text = ""
        for event in model(json.loads(body)) if model else []:
            text += f"event: {event['type']}\n" if "type" in event else ""
            text += f"data: {json.dumps(event)}\n\n"
        # Codex asks for a WebSocket first, and takes 426 for a no.
        self.send_response(200 if model else 426 if "Upgrade" in self.headers else 404)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text.encode())

    do_GET = do_HEAD = do_POST = answer

    def log_message(self, *_):
        pass


names = ",".join(f"DNS:{host}" for host in HOSTS)
new_key = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
set_up = f"""
    ip link set lo up
    test "$(ip -o link | wc -l)" = 1
    echo 127.0.0.1 localhost {" ".join(HOSTS)} >hosts
    mount --bind hosts /etc/hosts
    {new_key} -keyout ca.key -out ca.crt -subj /CN=Authority 2>/dev/null
    {new_key} -keyout key -out crt -subj /CN=Mock -CA ca.crt -CAkey ca.key 2>/dev/null \\
        -addext subjectAltName={names} -addext basicConstraints=CA:FALSE
"""
subprocess.run(["sh", "-ec", set_up], cwd=folder, check=True)
context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain(f"{folder}/crt", f"{folder}/key")
server = ThreadingHTTPServer(("127.0.0.1", 443), Handler)
server.socket = context.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
threading.Thread(target=server.serve_forever, daemon=True).start()
without_capabilities = ["setpriv", "--ambient-caps=-all", "--inh-caps=-all"]
sys.exit(subprocess.call(without_capabilities + command, stdin=subprocess.DEVNULL))
