"""Real programs for tests, all on loopback."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
import uuid
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx
import pytest

COMMAND = [sys.executable, "-m", "monitor"]
ROOT = Path(__file__).parents[1]


def program(*names):
    folders = [os.environ["PATH"], *map(str, Path("/usr/lib/postgresql").glob("*/bin"))]
    found = [shutil.which(name, path=os.pathsep.join(folders)) for name in names]
    return next(filter(None, found), None) or pytest.skip(f"{names[0]} is not installed")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def eventually(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(httpx.TransportError):
            if result := condition():
                return result
        time.sleep(0.1)
    raise AssertionError("the condition never held")


@contextmanager
def running(*command, **options):
    process = subprocess.Popen(list(map(str, command)), **{"stderr": subprocess.DEVNULL, **options})
    try:
        yield process
    finally:
        process.terminate()
        process.wait(60)


class Postgres:
    def __enter__(self):
        self.control, self.port, self.folder = program("pg_ctl"), free_port(), Path(tempfile.mkdtemp())
        self.user = "nobody" if os.geteuid() == 0 else None  # It refuses to run as root.
        if self.user:
            shutil.chown(self.folder, self.user)
        self._control("initdb", "-o", "--username=tester --auth=trust --encoding=UTF8 --locale=C --no-sync")
        self.start()
        return self

    def __exit__(self, *_):
        self.crash()
        shutil.rmtree(self.folder)

    def _control(self, *arguments):
        command = [self.control, "-D", self.folder / "data", *arguments]
        subprocess.run(command, user=self.user, cwd=self.folder, check=True, stdout=subprocess.DEVNULL)

    def start(self):
        self._control("start", "-l", self.folder / "log", "-o", f"-h 127.0.0.1 -p {self.port} -k {self.folder}")

    def crash(self):
        self._control("stop", "-m", "immediate")

    @contextmanager
    def frozen(self):
        """Stop this server's processes where they are, as a paused machine would."""
        leader = int((self.folder / "data/postmaster.pid").read_text().split()[0])
        os.kill(leader, signal.SIGSTOP)
        children = list(map(int, Path(f"/proc/{leader}/task/{leader}/children").read_text().split()))
        try:
            for child in children:
                os.kill(child, signal.SIGSTOP)
            yield
        finally:
            for process in [*children, leader]:
                os.kill(process, signal.SIGCONT)

    def new_database(self):
        name, server = f"d{uuid.uuid4().hex}", f"postgresql://tester:store-secret@127.0.0.1:{self.port}"
        subprocess.run([program("psql"), "-qc", f"create database {name}", f"{server}/postgres"], check=True)
        return f"{server}/{name}"


class Receiver:
    """A webhook that keeps what it is sent, unless it is `dead` or `refuses` it. It calls `stall` before it replies."""

    def __enter__(self):
        self.messages, self.refused, self.dead, outer = [], 0, False, self
        self.refuses, self.stall = lambda body: False, lambda: None
        self.requests, self.reply = [], b""

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                status = 503 if outer.dead else 400 if outer.refuses(body) else 200
                outer.refused += status != 200
                outer.messages += [body] if status == 200 else []
                outer.requests.append((self.path, self.headers["Authorization"]))
                outer.stall()
                with suppress(ConnectionError):
                    self.send_response(status)
                    self.end_headers()
                    self.wfile.write(outer.reply)

            def log_message(self, *_):
                pass

        self.server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.port = self.server.server_port
        threading.Thread(target=self.server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.server.shutdown()
        self.server.server_close()

    @property
    def titles(self):
        return [message["title"] for message in self.messages]


class Service:
    def __init__(self, process, port, log):
        self.process, self.port, self.log, self.url = process, port, log, f"http://127.0.0.1:{port}"

    def get(self, path):
        return httpx.get(self.url + path, timeout=30)

    def post(self, path, **options):
        return httpx.post(self.url + path, timeout=30, **options)

    def status(self, model="m"):
        return self.get(f"/api/v1/models/{model}").json()

    def audited(self, model="m"):
        return eventually(lambda: self.status(model).get("state"))

    def events(self, name):
        return [entry for line in self.log.read_text().splitlines() if (entry := json.loads(line))["event"] == name]


@contextmanager
def serving(config, **environment):
    port = free_port()
    log = config.with_name(f"{port}.log")
    command = *COMMAND, "serve", config, "--port", port
    with log.open("w") as file, running(*command, stderr=file, env=os.environ | environment) as process:
        service = Service(process, port, log)
        eventually(lambda: process.poll() is not None or service.get("/healthz").is_success)
        assert process.poll() is None, log.read_text()
        yield service
