"""The guard of the last release, run from git history as a baseline."""

import io
import json
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from .data import request
from .outputs import cached

COMMIT = "f5fda8c"
_PROGRAM = """
import json, sys
from rag_attrib import Guard
print(json.dumps([verdict.support for verdict in Guard().check_many(json.load(sys.stdin))]))
"""


def released_supports(rows: list[dict]) -> list[float]:
    requests = [request(row) for row in rows]
    return cached([COMMIT, requests], lambda: _run(requests))


def _run(requests: list[dict]) -> list[float]:
    archive = subprocess.check_output(["git", "archive", COMMIT, "rag_attrib"], cwd=Path(__file__).parents[1])
    with tempfile.TemporaryDirectory() as folder, tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder, filter="data")
        command = [sys.executable, "-c", _PROGRAM]
        return json.loads(subprocess.check_output(command, input=json.dumps(requests), cwd=folder, text=True))
