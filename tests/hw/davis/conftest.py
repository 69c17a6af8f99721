import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack

import pytest

from spiking.cli import main
from tests.bars import HEIGHT, WIDTH, trained

# The writer has a process of its own, since destroying it with a client attached hangs.
_SERVER = """
import json, os, sys, time, dv_processing as dv
stream = dv.io.Stream.EventStream(0, "events", "bench", (int(sys.argv[2]), int(sys.argv[3])))
writer = dv.io.NetworkWriter("127.0.0.1", int(sys.argv[1]), stream)
print(flush=True)
for line in sys.stdin:
    while not writer.getClientCount():
        time.sleep(0.005)
    store = dv.EventStore()
    for t, x, y, p in json.loads(line):
        store.push_back(t, x, y, bool(p))
    writer.writeEvents(store)
time.sleep(0.7)  # what the client has not read when the connection ends is lost
os._exit(0)
"""


@pytest.fixture
def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@pytest.fixture
def started():
    """Starts processes, and ends them with the test."""
    with ExitStack() as stack:

        def start(command, **options):
            process = stack.enter_context(subprocess.Popen(list(map(str, command)), **options))
            stack.callback(process.kill)
            return process

        yield start


@pytest.fixture
def server(started, free_port):
    """dv-processing's own NetworkWriter, to which `send` gives a packet's rows."""
    pytest.importorskip("dv_processing")
    command = [sys.executable, "-c", _SERVER, free_port, WIDTH, HEIGHT]
    process = started(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    process.stdout.readline()
    process.address = f"tcp://127.0.0.1:{free_port}"
    process.send = lambda rows: print(json.dumps(rows), file=process.stdin, flush=True)
    return process


@pytest.fixture
def model_file(tmp_path):
    trained("snn").save(tmp_path / "snn.safetensors")
    return tmp_path / "snn.safetensors"


@pytest.fixture
def run(capsys):
    """Runs a command, and gives its status, its output and its errors."""

    def run(*arguments):
        capsys.readouterr()  # a fixture may have trained a model
        with pytest.raises(SystemExit) as stop:
            main(list(map(str, arguments)))
        return stop.value.code or 0, *capsys.readouterr()

    handler = signal.getsignal(signal.SIGTERM)
    yield run
    signal.signal(signal.SIGTERM, handler)


class Browser:
    """One tab of Chromium, driven through the DevTools protocol."""

    def __init__(self, commands, replies):
        self._commands, self._replies, self._count, self._unread = commands, replies, 0, b""
        self._session = {}
        target = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", flatten=True, **target)

    def call(self, method, **parameters):
        self._count += 1
        message = {"id": self._count, "method": method, "params": parameters, **self._session}
        os.write(self._commands, json.dumps(message).encode() + b"\0")
        while True:
            while b"\0" not in self._unread:
                more = os.read(self._replies, 2**20)
                assert more, "Chromium ended"
                self._unread += more
            reply, self._unread = self._unread.split(b"\0", 1)
            if (reply := json.loads(reply)).get("id") == self._count:
                return reply.get("result", {})

    def value(self, expression):
        found = self.call(
            "Runtime.evaluate", expression=expression, returnByValue=True, userGesture=True
        )
        return found.get("result", {}).get("value")

    def wait_for(self, expression):
        for _ in range(600):
            if self.value(expression) is True:
                return
            time.sleep(0.05)
        pytest.fail(f"Never true: {expression}. The page: {self.value('document.body.innerText')}")


@pytest.fixture
def browser(started, tmp_path):
    if not (program := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("Chromium is not installed")
    (commands_out, commands), (replies, replies_in) = os.pipe(), os.pipe()
    flags = "--headless --disable-gpu --disable-background-networking --no-first-run"
    if os.geteuid() == 0:  # Chromium's sandbox refuses root
        flags += " --no-sandbox"
    script = f'exec "$0" {flags} --remote-debugging-pipe --user-data-dir="$1" 3<&0 4>&1 0<&- 1>&2'
    command = ["sh", "-c", script, program, tmp_path / "profile"]
    process = started(command, stdin=commands_out, stdout=replies_in, stderr=subprocess.DEVNULL)
    os.close(commands_out)
    os.close(replies_in)
    yield Browser(commands, replies)
    os.close(commands)  # which Chromium takes as the request to end
    process.wait(30)
    os.close(replies)
