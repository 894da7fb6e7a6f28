"""A job on a real local Ray cluster."""

import os
import signal
import sys

import psutil
import pytest
from scripted import answer

import carp
from carp.data.sources import records
from carp.journal import Journal

pytestmark = pytest.mark.skipif(sys.version_info >= (3, 15), reason="Ray has no build for Python 3.15")


@pytest.fixture(scope="module")
def cluster():
    import ray

    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    ray.init("local", num_cpus=2, num_gpus=0, include_dashboard=False, _node_ip_address="127.0.0.1")
    yield "auto"
    ray.shutdown()


def workers():
    own = psutil.Process().children(recursive=True)
    return [p for p in own if p.status() != psutil.STATUS_ZOMBIE and "MapWorker" in "".join(p.cmdline()[:1])]


def test_two_workers_give_the_same_rows_though_one_is_killed(cluster, tiny, tickets, tmp_path, monkeypatch):
    program = carp.compile(train=tickets, program="encoder", encoder=tiny("bert"))
    texts = [f"{text} {n}" for n in range(200) for text, _ in tickets]
    carp.label_file(program, texts, tmp_path / "here.csv")
    add, killed = Journal.add, []

    def add_then_kill(journal, results):
        add(journal, results)
        if not killed and len(found := workers()) == 2:
            killed.append(found[0].send_signal(signal.SIGKILL))

    monkeypatch.setattr(Journal, "add", add_then_kill)
    monkeypatch.setattr(program, "begin", None)  # nothing is left for this process to compute
    carp.label_file(program, texts, tmp_path / "there.csv", ray=cluster)
    here, there = ([record for _, record in records(tmp_path / name)] for name in ("here.csv", "there.csv"))
    assert killed
    assert [row["text"] for row in there] == texts
    assert [float(row["confidence"]) for row in there] == pytest.approx(
        [float(r["confidence"]) for r in here], abs=0.05
    )
    assert all(
        a["predicted_label"] == b["predicted_label"] or float(a["confidence"]) < 0.55
        for a, b in zip(here, there, strict=True)
    )


def test_an_api_is_called_from_here_under_one_cap(cluster, scripted, tmp_path):
    program, server = scripted(lambda asked: answer(asked, "yes"), max_tokens=8)
    with pytest.raises(carp.CarpError, match="--max-cost"):
        carp.label_file(
            program, map(str, range(500)), tmp_path / "out.csv", ray=cluster, max_cost=1, price=(1000, 1000)
        )
    assert 0 < len(server.requests) * 0.015 <= 1
