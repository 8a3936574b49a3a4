"""A llama-server on loopback, with or without the plug-in."""

import json
import os
import random
import socket
import string
import subprocess
import tempfile
import time
import urllib.request
from contextlib import contextmanager, suppress

import numpy as np

ACTIVE = "rotaq: active in"
_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def environment(bits):
    """Without `bits`, that of stock llama.cpp."""
    # Threads that spin take many times as long while other jobs share the processors.
    ours = {**os.environ, "OMP_WAIT_POLICY": "passive", "MKL_NUM_THREADS": "1"}
    if bits is None:
        return {name: value for name, value in ours.items() if name != "GGML_BACKEND_PATH"}
    widths = {"ROTAQ_KEY_BITS": str(bits), "ROTAQ_VALUE_BITS": str(bits)}
    return {**ours, **widths, "LLAMA_ARG_DEVICE": "ROTAQ"}


def text(length, seed):
    return "".join(random.Random(seed).choices(string.ascii_letters, k=length))


def tokens(letters):
    return [3 + byte for byte in letters.encode()]


class Server:
    def __init__(self, port, log):
        self.url = f"http://127.0.0.1:{port}"
        self._log = log
        self.last = {}

    def log(self):
        with open(self._log.name, errors="replace") as file:
            return file.read()

    def post(self, path, **body):
        with _direct.open(self.url + path, json.dumps(body).encode(), timeout=120) as reply:
            return json.load(reply)

    def score(self, prompt, answer, **options):
        """Makes the model generate `answer`, and returns each letter's log-probability."""
        forced = {"grammar": f'root ::= "{answer}"', "n_predict": len(answer), "temperature": 0}
        reply = self.post(
            "/completion", prompt=[1, *tokens(prompt)], n_probs=1, **forced, **options
        )
        assert reply["content"] == answer
        self.last = reply
        return np.array([token["logprob"] for token in reply["completion_probabilities"]])

    def wait(self, process):
        deadline = time.monotonic() + 120
        while process.poll() is None and time.monotonic() < deadline:
            with suppress(OSError), _direct.open(self.url + "/health", timeout=5):
                return
            time.sleep(0.02)
        raise ChildProcessError(f"status {process.poll()}\n{self.log()}")


@contextmanager
def serving(model, bits, *options, active=True):
    """On leaving, it asserts that the plug-in's attention has run if it should, and else not."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = ["llama-server", "-m", model, "--host", "127.0.0.1", "--port", port, "--offline"]
    command += ["--no-jinja", "--chat-template", "chatml", "-c", 4096, "-t", 2, *options]
    with tempfile.NamedTemporaryFile() as log:
        process = subprocess.Popen(map(str, command), env=environment(bits), stdout=log, stderr=log)
        try:
            server = Server(port, log)
            server.wait(process)
            yield server
            assert (ACTIVE in server.log()) == (active and bits is not None), server.log()
        finally:
            process.kill()
            process.wait()
