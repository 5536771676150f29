import csv
import json
import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from sweeps.toy import DATA, Toy

import memsyn

QUICK = (
    "--data mnist-sample --design compact --set training.steps=20 --set presentations=300 --set trainings=1"
)
EXAMPLES = Path(__file__).parents[2] / "examples"


def list_file_names(directory):
    return {path.name for path in directory.iterdir()}


def test_sweep_hybrid_from_options_and_from_a_study_file(cli, tmp_path):
    result = cli(
        *f"sweep hybrid {QUICK} --levels 2 --levels 10 --sigma own,0.2 --trials 2 --json --out".split(),
        tmp_path / "a",
    )
    assert result.status == 0 and len(json.loads(result.out)["points"]) == 4
    table = pd.read_csv(tmp_path / "a/results.csv")
    assert {
        "design",
        "levels",
        "sigma",
        "trial",
        "accuracy",
        "accuracy_trained",
        "accuracy_untrained",
    } <= set(table)
    assert {"accuracy_vs_sigma.pdf", "heat_map.png", "confusion.png", "yield.png"} <= list_file_names(
        tmp_path / "a"
    )
    (tmp_path / "study.toml").write_text(
        'data = "mnist-sample"\ntrials = 2\n'
        '[axes]\ndesign = "compact"\nlevels = [2, 10]\nsigma = ["own", 0.2]\n'
        "[settings]\ntraining.steps = 20\npresentations = 300\ntrainings = 1\n"
    )
    modification_time = (tmp_path / "a/results.csv").stat().st_mtime_ns
    repeated = cli("sweep", "hybrid", "--study", tmp_path / "study.toml", "--out", tmp_path / "a")
    assert repeated.status == 0 and "mnist-sample" in repeated.out
    assert (tmp_path / "a/results.csv").stat().st_mtime_ns == modification_time


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--levels 1", "levels"),
        ("--sigma -0.1", "from 0 to 1"),
        ("--sigma nan", "finite"),
        ("--sigma 5", "for 5% write 0.05"),
        ("--sigma 0,,1", "empty value"),
        ("--device pmc", "did you mean 'pcm'"),
        ("--set adc_bit=8", "did you mean 'adc_bits'"),
        ("--set training.step=8", "did you mean 'steps'"),
        ("--set seed=1", "not a card key"),
        ("--synapse hermes", "no [pulse] response"),
        ("--untrained 12", "class 12"),
        ("--time -1", "seconds"),
        ("--data mnist", "could not be downloaded"),
        (f"--out {__file__}/below", "cannot write"),
    ],
)
def test_bad_input_exits_2_with_one_line_before_any_training(cli, options, cause, monkeypatch):
    monkeypatch.setattr(
        memsyn.HybridExperiment, "train", lambda *arguments, **keywords: pytest.fail("trained")
    )
    result = cli("sweep", "hybrid", "--data", "mnist-sample", *options.split(maxsplit=1))
    assert (result.status, result.out, result.err.count("\n")) == (2, "", 1) and cause in result.err


def test_tolerance_command(cli, tmp_path):
    arguments = f"tolerance hybrid {QUICK} --find stuck_low --axis stuck_low=0,0.01,1 --target 0.3"
    arguments += " --yield 0.5 --trials 6 --json --out"
    assert json.loads(cli(*arguments.split(), tmp_path).out)["limit"] == 0.01


@pytest.mark.parametrize(
    ("command", "excluded_modules"),
    [
        ("--help", "torch numpy numba pandas matplotlib"),
        ("cell check rram-1t1r", "torch numba"),
        ("cell characterise rram-1t1r --out card.toml", "torch numba"),
        ("cosim three-patterns --engine ngspice --epochs 4", "torch"),
        ("device fit reads.csv --out card.toml", "torch"),
        ("array --conductances g.csv", "torch"),
        ("continual --data mnist-sample --epochs 1 --trials 1", "torch"),
    ],
)
def test_commands_import_no_heavy_library_that_they_do_not_need(command, excluded_modules, tmp_path):
    (tmp_path / "g.csv").write_text("1e-6,2e-6\n3e-6,4e-6")
    reads = (f"{read % 2},{1 + 9 * (read % 2) + read / 50}" for read in range(40))
    (tmp_path / "reads.csv").write_text("\n".join(["level,G (uS)", *reads]))
    script = "import sys, atexit; atexit.register(lambda: print(*sys.modules)); import memsyn.__main__"
    process = subprocess.run(
        [sys.executable, "-c", script, *command.split()], cwd=tmp_path, text=True, stdout=subprocess.PIPE
    )
    assert process.returncode == command.startswith("cosim")  # four epochs are too few to learn
    output = process.stdout
    assert "memsyn.cli.main" in output.split()
    assert not set(excluded_modules.split()) & set(output.split())


def test_the_main_example_falls_back_on_the_sample(tmp_path, short_hybrid_training, capsys):
    example = runpy.run_path(EXAMPLES / "hybrid_pcm_montecarlo.py")
    del example["SIGMAS"][3:], example["SYNAPSE_AXES"]["synapse.window"][1:-1]
    example["main"](trials=1, out=tmp_path)
    output = capsys.readouterr().out
    assert "hybrid on mnist-sample" in output and "published" not in output
    assert set(pd.read_csv(tmp_path / "results.csv").design) == {"paper", "wide"}
    assert {
        "accuracy_vs_sigma.png",
        "accuracy_vs_window.png",
        "levels.png",
        "confusion.png",
    } <= list_file_names(tmp_path)
    assert "\nTaken as ideal: wires, converters, comparators, drift" in output


MARKUP_NAMES = ["<script>document.title='run'</script>", "=1+1", r"$\nonsense$"]


@pytest.fixture(scope="module")
def markup_results(tmp_path_factory):
    directory, cards = (
        tmp_path_factory.mktemp("markup"),
        [memsyn.load_device("pcm", name=name) for name in MARKUP_NAMES],
    )
    memsyn.sweep(Toy(), DATA, {"device": cards, "sigma": [0, 0.1]}, trials=2, out=directory)
    return directory


def test_names_are_escaped_in_the_csv_and_the_page(markup_results):
    with (markup_results / "results.csv").open() as file:
        assert {row["device"] for row in csv.DictReader(file)} == {MARKUP_NAMES[0], "'=1+1", MARKUP_NAMES[2]}
    assert list(memsyn.load_results(markup_results).table.device.unique()) == MARKUP_NAMES
    page = (markup_results / "report.html").read_text()
    assert "<script" not in page and not re.search(r'(src|href)="(?!data:)', page)


@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not installed")
def test_the_page_loads_in_a_browser(markup_results, tmp_path):
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync --dump-dom" + " --no-sandbox" * (os.geteuid() == 0)
    command = [
        "chromium",
        *flags.split(),
        f"--user-data-dir={tmp_path}",
        (markup_results / "report.html").as_uri(),
    ]
    page = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    assert "<title>memsyn: toy on toy</title>" in page and "<td>&lt;script&gt;" in page
    assert page.count("<img") == len(list(markup_results.glob("*.png")))


def test_report_overlays_runs_and_requires_overwrite(cli, markup_results, tmp_path):
    memsyn.sweep(Toy(), DATA, {"levels": [2, 4]}, trials=1, out=tmp_path / "other", report=False, sigma=0.05)
    arguments = ["report", markup_results, tmp_path / "other", "--out", tmp_path / "both"]
    assert cli(*arguments).status == 0
    assert "Accuracy: other" in (tmp_path / "both/report.html").read_text()
    assert "--overwrite" in cli(*arguments).err
    assert "run.json" in cli("report", tmp_path).err
