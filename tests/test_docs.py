"""The manual's links, Python blocks and commands, and the example scripts, run with short trainings."""

import re
import runpy
import shlex
import subprocess
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from matplotlib.figure import Figure

from memsyn import load_cell, load_data, load_results
from memsyn.spice import bench

ROOT = Path(__file__).parents[1]
TUTORIAL_DIRECTORY = ROOT / "docs/tutorials"
PAGES = sorted({*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")} - {ROOT / "CHANGELOG.md"})
CODE_FENCE = re.compile(r"^```([^\n]*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)
SHELL_LANGUAGES = ("sh", "")
# The reference pages use these arguments to demonstrate a cell that fails its check.
FAILING_CELL_ARGUMENTS = ("w=1u", "gate.volts=3.3")
# In percentage points. Training amplifies rounding, which differs between processors and thread counts.
ACCURACY_TOLERANCE = 5
SIMULATIONS = {}


class CodeBlock(NamedTuple):
    language: str
    code: str
    documented_output: str  # the next block if its language is `text`, else ""


def read_code_blocks(page):
    fences = CODE_FENCE.findall(page.read_text(encoding="utf-8"))
    return [
        CodeBlock(language, code, next_code if next_language == "text" else "")
        for (language, code), (next_language, next_code) in zip(fences, [*fences[1:], ("", "")], strict=False)
    ]


def read_prose(page):
    return CODE_FENCE.sub("", page.read_text(encoding="utf-8"))


def get_page_id(page):
    return page.relative_to(ROOT).as_posix()


def parse_commands(block):
    """The arguments of each `memsyn` command in a shell block."""
    lines = block.code.replace("\\\n", " ").splitlines() if block.language in SHELL_LANGUAGES else []
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("memsyn ")]


def has_runnable_code(page):
    return any(block.language == "python" or parse_commands(block) for block in read_code_blocks(page))


def parse_accuracies(output):
    """The percentages in `output`: each `90.7%`, and the mean of each `90.7 ± 0.2`."""
    return [float(number) for number in re.findall(r"\d+\.\d+(?=%| ±)", output)]


def list_anchors(page):
    """The anchors that GitHub generates for the headings of `page`."""
    headings = re.findall(r"^#+ +(.+)", read_prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.strip().lower()).replace(" ", "-") for heading in headings}


def list_links(page):
    """The (path, anchor) of each relative link and image in `page`."""
    links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", read_prose(page))
    return [((page.parent / target).resolve() if target else page, anchor) for target, anchor in links]


@pytest.fixture(autouse=True)
def enter_temporary_directory(tmp_path, monkeypatch, short_hybrid_training):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def reuse_simulations(monkeypatch):
    """Many pages check the same cell, and ngspice is deterministic."""
    simulate = bench.simulate

    def simulate_once(*arguments, **options):
        if (key := repr((arguments, options))) not in SIMULATIONS:
            SIMULATIONS[key] = simulate(*arguments, **options)
        return SIMULATIONS[key]

    monkeypatch.setattr(bench, "simulate", simulate_once)


@pytest.fixture(autouse=True)
def shrink_cell_tables(monkeypatch):
    """tests/spice/test_characterise.py measures the full tables."""
    for name, value in {"MAX_STATES": 3, "LOAD_RATIOS": (0, 300), "_ADDED_LOADS": 0}.items():
        monkeypatch.setattr(f"memsyn.spice.cell_response.{name}", value)


def write_example_inputs():
    """Write the user's files that the README and the reference pages assume."""
    rng, levels = np.random.default_rng(0), np.repeat([1, 2, 3, 4], 200)
    reads = np.column_stack([levels, 6 * levels + rng.normal(0, 0.5, 800)])
    np.savetxt("reads.csv", reads, delimiter=",", header="level,G (uS)", comments="")
    netlist = f'.include "{ROOT}/netlists/cell_1t1r.sub"\n'
    netlist += ".subckt my_cell te g be w=1.25u\nx1 te g be cell_1t1r w={w}\n.ends\n"
    Path("my.sp").write_text(netlist)
    Path("my.lib").write_text("".join(f".lib {corner}\n{netlist}.endl\n" for corner in ("tt", "ff", "ss")))
    card = load_cell(netlist="my.sp", subckt="my_cell").card.replace(netlist="my.lib", corner="tt")
    Path("my-cell.toml").write_text(card.to_toml())
    Path("my.toml").write_text("rows = 8\ncolumns = 8\nrow_ohms = 2.5\n")
    np.save("layer.npy", rng.normal(size=(8, 16)))
    np.savetxt("g.csv", rng.uniform(5e-6, 5e-5, (4, 3)), delimiter=",")
    np.savetxt("v.csv", [[0.05, 0, 0.05, 0.05]], delimiter=",")


def write_small_dataset():
    digits = load_data("mnist-sample")
    np.savez(
        "small.npz",
        x_train=digits.train_images[:300],
        y_train=digits.train_labels[:300],
        x_test=digits.test_images[::10],
        y_test=digits.test_labels[::10],
    )


def shorten_command(arguments):
    """Append options that reduce the work; the last value of a repeated option takes precedence."""
    match arguments[0]:
        case "sweep" | "tolerance" | "continual":
            setting = "presentations=300" if "hybrid" in arguments else "steps=4"
            options = ["--data=small.npz", "--trials=1", f"--set={setting}"]
        case "reproduce":
            options = ["--quick" if "--out" in arguments else "hybrid-figure-4d"]
        case "cosim":  # ngspice takes a minute to learn the patterns; other tests cover that engine
            options = ["--engine=fast"]
        case "cell" if "--vary" in arguments:
            options = ["--trials=1"]
        case _:
            options = []
    # `--set` rejects a repeated key, so this value is replaced rather than appended.
    return [re.sub(r"(?<=^training\.steps=)\d+", "10", argument) for argument in arguments] + options


def check_shell_block(block, cli):
    if block.code.startswith("cat >"):  # a here-document that creates an input file
        subprocess.run(["sh", "-ec", block.code], check=True)
    for arguments in parse_commands(block):
        expects_failure = "FAIL" in block.documented_output or any(
            argument.startswith(FAILING_CELL_ARGUMENTS) for argument in arguments
        )
        completed = cli(*shorten_command(arguments))
        assert completed.status == int(expects_failure), (arguments, completed.out, completed.err)


def check_python_block(block, namespace, capsys):
    exec(block.code, namespace)
    output = capsys.readouterr().out
    assert not re.search(r"\bnan\b", output), output
    if block.documented_output:
        expected = parse_accuracies(block.documented_output)
        assert parse_accuracies(output) == pytest.approx(expected, abs=ACCURACY_TOLERANCE), output


@pytest.mark.parametrize("page", list(filter(has_runnable_code, PAGES)), ids=get_page_id)
def test_code_blocks_run_in_page_order(page, cli, capsys, monkeypatch):
    # Rendering is slow, and other tests cover it.
    monkeypatch.setattr(Figure, "savefig", lambda figure, path, **options: Path(path).touch())
    write_small_dataset()
    is_tutorial = page.parent == TUTORIAL_DIRECTORY
    if not is_tutorial:  # a tutorial must create its own inputs
        write_example_inputs()
    namespace = {}
    for block in read_code_blocks(page):
        if block.language == "python":
            check_python_block(block, namespace, capsys)
        elif block.language in SHELL_LANGUAGES:
            check_shell_block(block, cli)
    if is_tutorial:
        output_paths = re.findall(r"`(results/\S+|\S+\.png)`", read_prose(page))
        assert output_paths
        assert [path for path in output_paths if not Path(path).exists()] == []


@pytest.mark.parametrize("page", PAGES, ids=get_page_id)
def test_no_fence_language_hides_runnable_code(page):
    for block in read_code_blocks(page):
        if "dask_jobqueue" in block.code:  # needs a SLURM cluster, so only its syntax is checked
            compile(block.code, page.name, "exec")
        elif block.language not in ("python", "text", "toml"):
            assert not re.search(r"\bmemsyn\.\w+\(", block.code), "fence this block as `python`"
            assert parse_commands(block) or not re.search(r"^(\$ )?memsyn ", block.code, re.MULTILINE)


@pytest.mark.parametrize("page", PAGES, ids=get_page_id)
def test_link_targets_and_anchors_exist(page):
    broken_links = [
        (path, anchor)
        for path, anchor in list_links(page)
        if not path.exists() or (anchor and anchor not in list_anchors(path))
    ]
    assert broken_links == []


def test_index_links_to_every_page():
    index = ROOT / "docs/index.md"
    assert set(ROOT.glob("docs/**/*.md")) - {path for path, _ in list_links(index)} == {index}


def test_reproduce_selects_items_and_resumes(cli):
    arguments = ["reproduce", "hybrid-figure-7", "hybrid-figure-8", "--quick", "--out", "papers"]
    assert cli(*arguments).out.split() == ["hybrid-figure-7", "hybrid-figure-8", "papers/report.html"]
    assert cli(*arguments, "hybrid-figure-9").out.split() == ["hybrid-figure-9", "papers/report.html"]
    assert Path("papers/report.html").read_text().count("<img") == 3
    assert "quick run" in cli("reproduce", "--out", "papers").err
    assert "did you mean 'hybrid-figure-2'" in cli("reproduce", "hybrid-fig-2").err


@pytest.mark.filterwarnings("ignore::memsyn.nn.digital_layers.DigitalLayerWarning")
def test_torchvision_example_prints_both_summaries(capsys):
    main = runpy.run_path(str(ROOT / "examples/torchvision_drift.py"))["main"]
    main.__globals__["TIMES"] = [3600]
    main(steps=4, trials=1)
    assert capsys.readouterr().out.count("model on mnist-sample") == 2


def test_real_array_example_writes_its_figures():
    runpy.run_path(str(ROOT / "examples/real_array.py"))["main"](
        sizes="256", ohms="1", trials=1, out=Path("out"), quick=True
    )
    assert {path.name for path in Path("out").glob("*.png")} == {"array_size.png", "energy.png"}


def test_custom_device_example_sweeps_its_models_parameters(monkeypatch):
    monkeypatch.setattr(Figure, "savefig", lambda figure, path, **options: Path(path).touch())
    write_small_dataset()
    example = runpy.run_path(str(ROOT / "examples/custom_device.py"))
    example["main"].__globals__["AXES"] = {"statistics.knee_volts": [0.25, 0.03]}
    example["main"](data="small.npz", trials=1, out="out")
    mild, steep = load_results("out").table.itertuples()
    assert mild.accuracy != steep.accuracy and steep.energy_joules > mild.energy_joules
