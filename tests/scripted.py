"""A chat-completions server on loopback that answers as a test tells it to."""

import json
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Reply:
    text: str | None = ""
    status: int = 200
    headers: dict = field(default_factory=dict)
    logprobs: list | None = None
    finish_reason: str = "stop"
    code: str | None = None
    usage: tuple | None = (10, 5)


class Asked:
    """One request, as a script sees it."""

    def __init__(self, body, headers):
        self.body, self.headers = body, headers
        contents = [m["content"] for m in body["messages"]]
        self.turns = [c if isinstance(c, str) else "".join(part["text"] for part in c) for c in contents]
        self.prompt = "\n".join(self.turns)
        self.fields = dict(line.split(": ", 1) for line in self.turns[-1].split("\n") if ": " in line)
        self.text = self.fields.get("INPUT", "")
        self.demos = [turn.split("\n")[0].removeprefix("INPUT: ") for turn in self.turns[1:-1:2]]
        self.reasons = "REASONING:" in self.turns[0]


def answer(asked, label):
    """A well-formed answer to any of the prompts. Where the label is given, it is the one explained."""
    label = asked.fields.get("LABEL", label)
    return f"CLUES: {max(asked.text.split(), key=len)}\nREASONING: That points to {label}.\nLABEL: {label}"


class Server(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, script):
        super().__init__(("127.0.0.1", 0), Handler)
        self.script, self.requests = script, []
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def handle_error(self, request, address):
        """Tests kill their clients."""

    @property
    def lm(self):
        return {"lm": "scripted", "api_base": self.url}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        asked = Asked(json.loads(self.rfile.read(int(self.headers["Content-Length"]))), self.headers)
        self.server.requests.append(asked)
        reply = self.server.script(asked)
        reply = reply if isinstance(reply, Reply) else Reply(reply)
        choice = {
            "index": 0,
            "message": {"role": "assistant", "content": reply.text},
            "finish_reason": reply.finish_reason,
            "logprobs": reply.logprobs and {"content": reply.logprobs},
        }
        body = {
            "id": "1",
            "model": "scripted",
            "choices": [choice],
            "usage": reply.usage and dict(zip(("prompt_tokens", "completion_tokens"), reply.usage, strict=True)),
        }
        if reply.status != 200:
            body = {"error": {"message": reply.text, "code": reply.code}}
        data = json.dumps(body).encode()
        self.send_response(reply.status)
        for name, value in {"Content-Type": "application/json", "Content-Length": len(data), **reply.headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *args):
        pass
