"""Many files: in turn, in a pool, and on a Dask cluster on loopback."""

import os
import signal
from pathlib import Path

import pytest
from construct import gpu, sm120_serving, write
from distributed import LocalCluster

import auditor
from auditor.api.reading import short_names


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    for rank in range(12):
        write(folder / f"rank{rank:02}.sqlite", sm120_serving(fixed=rank != 5), gpu("sm120"))
    return folder


@pytest.fixture(scope="module")
def serial(ranks):
    return auditor.audit(ranks, jobs=1)


def test_ranks_stay_apart_and_their_disagreement_shows(serial):
    assert [each["flagged_launches"] for each in serial.to_dict()["ranks"]] == [0] * 5 + [32] + [0] * 6
    assert "Ranks: 1 of 12 differ" in auditor.render(serial)


def test_a_pool_gives_the_serial_result(ranks, serial):
    assert auditor.audit(ranks, jobs=2).to_dict() == serial.to_dict()


def test_a_cluster_gives_the_serial_result_though_a_worker_is_killed(ranks, serial):
    with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0") as cluster:
        victims = [cluster.workers[0].pid]

        def kill_midway(message):
            if message.startswith("Read 3 of"):
                os.kill(victims.pop(), signal.SIGKILL)

        result = auditor.audit(ranks, cluster=cluster.scheduler_address, progress=kill_midway)
    assert not victims and result.to_dict() == serial.to_dict()


@pytest.mark.parametrize("jobs", [1, 2])
def test_a_corrupt_rank_is_named_and_the_audit_does_not_pass(cli, ranks, tmp_path, jobs):
    whole = (ranks / "rank00.sqlite").read_bytes()
    for name, content in (("a", whole), ("b", whole[:9000]), ("c", whole)):
        (tmp_path / f"{name}.sqlite").write_bytes(content)
    done = cli(tmp_path, "--jobs", jobs, "-f", "json")
    assert (done.status, len(done.json["ranks"])) == (2, 2)
    assert "b.sqlite: truncated" in done.err


def test_names_are_as_short_as_tells_them_apart():
    paths = [Path(each) for each in ("/home/jo/a/t.db", "/home/jo/b/t.db", "/home/jo/b/u.db", "/t.db")]
    assert short_names(paths) == ["a/t.db", "b/t.db", "u.db", "/t.db"]


def test_a_pool_takes_over_once_the_rest_looks_slow(ranks, serial, monkeypatch):
    monkeypatch.setattr("auditor.api.parallel.WORTH_A_POOL_S", 0)
    monkeypatch.setattr("auditor.api.parallel.WARM_UP_S", 0)
    monkeypatch.setattr("os.cpu_count", lambda: 2)
    steps = []
    assert auditor.audit(ranks, jobs=None, progress=steps.append).to_dict() == serial.to_dict()
    assert steps[:2] == ["Reading rank00.sqlite (1 of 12)", "Read 2 of 12 traces"]
