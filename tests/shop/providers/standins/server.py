import contextlib
import json
import random
import re
import secrets
import threading
from collections import Counter, defaultdict
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

# "before" and "after" are about the request's effect. A late reply outlasts the client's timeout. A late request
# loses its connection, and has its effect afterwards.
FAULTS = ("error_before", "error_after", "drop_before", "drop_after", "throttle", "late_reply", "late_request")
QUICK_FAULTS = tuple(fault for fault in FAULTS if fault != "late_reply")


class Answer(Exception):
    def __init__(self, status, **error):
        self.reply = status, {"error": error}


@dataclass
class Request:
    route: str
    ids: tuple
    query: dict
    body: str
    headers: dict


def new_id(prefix):
    return f"{prefix}_{secrets.token_hex(12)}"


class StandIn:
    """Routes requests to a subclass's methods, one at a time. Use it as a context manager.

    `fail` plants faults on a route, and `failure_rate` draws them at random. A late request takes effect `lateness`
    seconds after its connection closed, or when the test calls `release` if that is None.
    """

    key = ""
    routes = {}

    def __init__(self, failure_rate=0, seed=0, lateness=None, kinds=FAULTS):
        self.kinds = kinds
        self.failure_rate, self.random, self.lateness = failure_rate, random.Random(seed), lateness
        self.planted, self.held = defaultdict(list), []
        self.calls, self.faults = Counter(), Counter()
        self.lock, self.closing, self.threads = threading.RLock(), threading.Event(), []

    def __enter__(self):
        self.server = ThreadingHTTPServer(("127.0.0.1", 0), type("Handler", (Handler,), {"standin": self}))
        self.url = f"http://127.0.0.1:{self.server.server_port}"
        threading.Thread(target=self.server.serve_forever, args=[0.01]).start()
        return self

    def __exit__(self, *error):
        self.closing.set()
        self.server.shutdown()
        self.server.server_close()
        for thread in self.threads:
            thread.join()

    def fail(self, route, *faults):
        assert route in self.routes.values()
        self.planted[route] += faults

    def release(self):
        assert self.held, "No request is late."
        while self.held:
            self.perform(self.held.pop(0), None)

    def later(self, seconds, action, *args):
        def run():
            if not self.closing.wait(seconds):
                action(*args)

        thread = threading.Thread(target=run)
        thread.start()
        self.threads.append(thread)

    def draw(self, route):
        with self.lock:
            self.calls[route] += 1
            if self.planted[route]:
                fault = self.planted[route].pop(0)
            else:
                fault = self.random.choice(self.kinds) if self.random.random() < self.failure_rate else None
            if fault:
                self.faults[fault] += 1
            return fault

    def perform(self, request, fault):
        """Return the status and the JSON text of the reply."""
        with self.lock:
            try:
                if fault == "error_before":
                    raise self.server_error()
                reply = 200, getattr(self, request.route)(request, *request.ids)
            except Answer as answer:
                reply = answer.reply
            status, body = self.server_error().reply if fault == "error_after" else reply
            return status, json.dumps(body)


class Handler(BaseHTTPRequestHandler):
    standin: StandIn

    def answer(self):
        standin, request = self.standin, self.read()
        given = self.headers.get("Authorization", "").removeprefix("Bearer ")
        if given != standin.key:
            return self.send(401, json.dumps({"error": {"message": f"Invalid API Key provided: {given}"}}))
        fault = standin.draw(request.route)
        if fault == "throttle":
            return self.send(429, json.dumps({"error": {"code": "rate_limit", "message": "Too many requests."}}))
        if fault == "late_request" and standin.lateness is None:
            standin.held.append(request)
        elif fault == "late_request":
            standin.later(standin.lateness, standin.perform, request, None)
        elif fault != "drop_before":
            reply = standin.perform(request, fault)
            if fault == "late_reply":
                self.rfile.read(1)  # Returns when the client hangs up.
            elif fault != "drop_after":
                self.send(*reply)

    do_GET = do_POST = answer

    def read(self):
        url = urlsplit(self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        for pattern, route in self.standin.routes.items():
            if match := re.fullmatch(pattern, f"{self.command} {url.path}"):
                return Request(route, match.groups(), dict(parse_qsl(url.query)), body, dict(self.headers))
        raise AssertionError(f"The stand-in has no {self.command} {url.path}")

    def send(self, status, text):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text.encode())

    def handle(self):
        with contextlib.suppress(ConnectionError):
            super().handle()

    def log_message(self, *args):
        pass
