import json
import os
import shutil
import subprocess
import sys

import pytest

from rag_attrib import Guard
from rag_attrib.cli import main
from tests.cli.test_check import ROWS
from tests.facts import BAD, GOOD, SOURCES
from tests.models.api.servers import free_port
from tests.serve.servers import ROOT, is_ready, post, wait_until


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    from huggingface_hub.constants import HF_HOME

    # Even with usage reporting off, Ray asks the cloud metadata addresses where it runs, unless it finds this file.
    home = tmp_path_factory.mktemp("home")
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(home))
        patch.setenv("HF_HOME", HF_HOME)
        # Otherwise Ray finds its own address by opening a socket towards a public one.
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        patch.setenv("CUDA_VISIBLE_DEVICES", "0")
        import ray

        ray.init(
            address="local",
            num_cpus=3,
            include_dashboard=False,
            _node_ip_address="127.0.0.1",
            object_store_memory=200_000_000,
        )
        yield ray
        ray.shutdown()


def test_two_workers_match_a_plain_run(cluster, tmp_path, tiny_folder, capsys):
    files, plain = [tmp_path / "a.jsonl", tmp_path / "b.jsonl"], []
    models = ["--model", tiny_folder, "--gate", "jsd"]  # so that no worker loads the verifier
    for path in files:
        path.write_text("\n".join(json.dumps({**ROWS[n % 3], "id": f"{path.stem}{n}"}) for n in range(10)) + "\n{oops")
        main(["check", str(path), *models, "--json"])
        plain += map(json.loads, capsys.readouterr().out.splitlines())
    output = tmp_path / "out.jsonl"
    command = ["cluster", *map(str, files), "-o", str(output), *models, "--workers", "2"]
    assert main(command) == 3
    written = output.read_text()
    records = [json.loads(line) for line in written.splitlines()]
    assert [(r["id"], r["line"], r["status"]) for r in records] == [(r["id"], r["line"], r["status"]) for r in plain]
    assert [r["support"] for r in records] == pytest.approx([r["support"] for r in plain], abs=0.02)
    assert [r["file"] for r in records] == [str(path) for path in files for _ in range(11)]
    assert main(command) == 3 and output.read_text() == written


def test_a_worker_without_gpus_sees_none(cluster, tmp_path):
    from rag_attrib.audit.cluster import audit_on_ray

    def make_guard():
        return Guard(facts=[f"cards: {os.environ['CUDA_VISIBLE_DEVICES']}"])

    (tmp_path / "log.csv").write_text("answer,sources\n,Open.\n")
    summary = audit_on_ray([tmp_path / "log.csv"], tmp_path / "out.jsonl", make_guard, workers=1)
    record = json.loads((tmp_path / "out.jsonl").read_text())
    assert (summary.empty, record["sources"][-1]["text"], record["file"]) == (1, "cards: ", str(tmp_path / "log.csv"))
    assert make_guard().facts[0].text == "cards: 0"


def test_two_serve_replicas_answer(request, monkeypatch):
    """Each replica opens a port of Ray's on every interface. So this runs again where loopback is the only one."""
    if not os.environ.get("RAG_ATTRIB_TEST_ISOLATED"):
        isolated = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
        if not shutil.which("unshare") or subprocess.run([*isolated, "true"]).returncode:
            pytest.skip("needs a network namespace of its own")
        monkeypatch.setenv("RAG_ATTRIB_TEST_ISOLATED", "1")
        again = subprocess.run([*isolated, sys.executable, "-m", "pytest", "-qWignore", request.node.nodeid], cwd=ROOT)
        assert again.returncode == 0
        return
    request.getfixturevalue("cluster")
    from ray import serve

    from rag_attrib.serve.cluster import ray_application

    def make_guard():
        sys.path.insert(0, root)
        from tests.scripted import OverlapGuard

        guard = OverlapGuard()
        guard.scorer.model_name = f"replica {os.getpid()}"
        return guard

    root, port, replicas = str(ROOT), free_port(), set()
    url, row = f"http://127.0.0.1:{port}", {"answer": GOOD, "sources": SOURCES}
    monkeypatch.setenv("RAG_ATTRIB_API_KEY", "open sesame")
    serve.start(http_options={"host": "127.0.0.1", "port": port})
    try:
        serve.run(ray_application(make_guard, replicas=2, cpus=1))
        guard = Guard(server=url)
        for _ in range(60):
            assert guard.check(**row).status == "grounded"
            replicas.add(guard.scorer.model_name)
            if len(replicas) == 2:
                break
        assert len(replicas) == 2
        assert guard.check(answer=BAD, sources=SOURCES).status == "ungrounded"
        assert post(f"{url}/v1/check", json=row).status_code == 401
        reply = post(f"{url}/v1/check", json=row, headers={"authorization": "Bearer open sesame"})
        assert reply.json()["text"] == f"{GOOD} [1]" and wait_until(lambda: is_ready(url))
    finally:
        serve.shutdown()
