import os
import subprocess
import sys
import threading
import time
from pathlib import Path

import dask
import pytest
import torch
from distributed import LocalCluster
from sweeps.toy import DATA, Toy

import memsyn
from memsyn.sweeps.journal import Journal


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """A scheduler on loopback, and two worker processes that share no directory with the study."""
    with (
        # Closing the cluster waits this long for the scheduler that the last test stops.
        dask.config.set({"distributed.comm.timeouts.connect": "3s"}),
        LocalCluster(
            n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0", processes=True
        ) as local_cluster,
    ):
        workers = []
        for _ in range(2):
            worker_directory = tmp_path_factory.mktemp("worker")
            environment = {
                "PYTHONPATH": os.pathsep.join(map(str, Path(__file__).parents[1:3])),
                "MEMSYN_CACHE": str(worker_directory),
                "MEMSYN_DATA": str(worker_directory),
            }
            command = [
                "distributed.cli.dask_worker",
                local_cluster.scheduler_address,
                "--host",
                "127.0.0.1",
                "--no-nanny",
            ]
            command += ["--nthreads", "1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
            workers.append(
                subprocess.Popen(
                    [sys.executable, "-m", *command], env=os.environ | environment, cwd=worker_directory
                )
            )
        try:
            local_cluster.wait_for_workers(2, timeout=60)
            yield local_cluster.scheduler_address, workers, local_cluster
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()


def read_results_csv(directory):
    return (directory / "results.csv").read_bytes()


def test_a_users_evaluate_function_gives_the_same_results_on_a_cluster(cluster):
    model, inputs = torch.nn.Linear(6, 3), torch.rand(8, 6)
    experiment = memsyn.ModelExperiment(
        model=model,
        evaluate=lambda analog: {"mse": (analog(inputs) - model(inputs)).square().mean()},
        calibration=inputs,
    )
    local, remote = (memsyn.sweep(experiment, None, trials=2, scheduler=s).table for s in (None, cluster[0]))
    assert local.equals(remote)


def test_the_hybrid_gives_the_same_results_on_one_worker_two_and_a_cluster(cluster, tmp_path, monkeypatch):
    experiment = memsyn.HybridExperiment(
        design="compact", training={"steps": 30}, presentations=500, trainings=2
    )
    for name, executor_options in {
        "one": {"workers": 1},
        "two": {"workers": 2},
        "dask": {"scheduler": cluster[0]},
    }.items():
        monkeypatch.setenv("MEMSYN_CACHE", str(tmp_path / f"{name}-cache"))
        memsyn.sweep(
            experiment,
            "mnist-sample",
            {"time": [0, 1e4]},
            trials=3,
            out=tmp_path / name,
            report=False,
            **executor_options,
        )
    assert (
        read_results_csv(tmp_path / "one")
        == read_results_csv(tmp_path / "two")
        == read_results_csv(tmp_path / "dask")
    )


def test_a_killed_worker_changes_nothing(cluster, tmp_path):
    address, workers, _ = cluster
    journal, lines_at_kill = tmp_path / "dask/trials.jsonl", []

    def kill_worker_mid_sweep():
        deadline = time.monotonic() + 60
        while time.monotonic() < deadline and not (
            journal.exists() and journal.read_bytes().count(b"\n") > 10
        ):
            time.sleep(0.01)
        workers[0].kill()
        lines_at_kill.append(journal.read_bytes().count(b"\n"))

    kill_thread = threading.Thread(target=kill_worker_mid_sweep)
    kill_thread.start()
    for name, executor_options in {"dask": {"scheduler": address}, "local": {"workers": 8}}.items():
        memsyn.sweep(
            Toy(pause=0.02),
            DATA,
            {"sigma": [0.1, 0.2]},
            trials=40,
            out=tmp_path / name,
            report=False,
            **executor_options,
        )
    kill_thread.join()
    assert 10 < lines_at_kill[0] < 80
    assert read_results_csv(tmp_path / "dask") == read_results_csv(tmp_path / "local")


def test_a_lost_scheduler_exits_2_and_keeps_finished_trials(cluster, tmp_path, monkeypatch, capfd):
    """The last test of the module, since it stops the scheduler."""
    add_trial, trials = Journal.add, []

    def add_then_stop_scheduler(journal, task, result):
        add_trial(journal, task, result)
        trials.append(task)
        if len(trials) == 3:
            cluster[2].sync(cluster[2].scheduler.close)

    def run_sweep():
        memsyn.sweep(Toy(pause=0.02), DATA, trials=100, out=tmp_path, scheduler=cluster[0], progress=False)

    monkeypatch.setattr(Journal, "add", add_then_stop_scheduler)
    monkeypatch.setattr(sys, "argv", ["script"])
    with pytest.raises(SystemExit) as exit_info:
        memsyn.run_script(run_sweep)
    assert exit_info.value.code == 2 and "memsyn: lost the Dask scheduler" in capfd.readouterr().err
    assert 3 <= (tmp_path / "trials.jsonl").read_text().count("\n") == len(trials) < 100
