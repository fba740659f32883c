"""A real `opsched serve` on a free port of loopback, with a temporary folder of its own."""

import json
import os
import re
import subprocess
import sys
import time
from contextlib import closing, contextmanager
from http.client import HTTPConnection

import pytest


class Server:
    def __init__(self, process, folder):
        self.process, self.folder = process, folder
        self.address = process.stdout.readline().split()[1]
        port, self.token = re.fullmatch(
            r"http://127.0.0.1:(\d+)/\?token=(.+)", self.address
        ).groups()
        self.port = int(port)

    def connect(self):
        return closing(HTTPConnection("127.0.0.1", self.port, timeout=60))

    def ask(self, path, body=None, *, method=None, **headers):
        """The status and the body, as JSON where it is that. A header of None is left out."""
        headers = {"authorization": f"Bearer {self.token}"} | headers
        with self.connect() as connection:
            given = {name: value for name, value in headers.items() if value is not None}
            connection.request(method or ("GET" if body is None else "POST"), path, body, given)
            response = connection.getresponse()
            is_json = response.getheader("content-type") == "application/json"
            return response.status, json.loads(response.read()) if is_json else response.read()

    def until(self, job, ready=lambda facts: facts["state"] not in ("waiting", "running")):
        for _ in range(6000):
            if ready(facts := self.ask(f"/api/jobs/{job['id']}")[1]):
                return facts
            assert facts["state"] in ("waiting", "running"), facts
            time.sleep(0.1)
        raise TimeoutError(facts)


@contextmanager
def serving(folder):
    command = [sys.executable, "-m", "opsched", "serve", "--port", "0", "--max-upload", "1"]
    environment = os.environ | {"TMPDIR": str(folder)}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as process:
        try:
            yield Server(process, folder)
        finally:
            process.terminate()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("server")) as running:
        yield running


@pytest.fixture
def own_server(tmp_path):
    with serving(tmp_path) as running:
        yield running
