"""Lab layouts give the known card, or a refusal whose first suggested option gives it."""

import gzip
import io
import unicodedata

import numpy as np
import pandas as pd
import pytest

from memsyn import MemsynError, fit_device

TIMES = np.array([1, 10, 100, 1000])


def format_rows(header, rows):
    return "\n".join([header, *(",".join(map(str, row)) for row in rows)]) + "\n"


def format_levels(header, format_row, scales=(0.9, 1, 1.1)):
    """Levels of 5 and 25 µS; `format_row` takes the level and a conductance in µS."""
    return format_rows(header, [format_row(n, mean * k) for n, mean in enumerate((5, 25)) for k in scales])


def format_drift(header, format_row, times=TIMES):
    """`format_row` takes the time and the conductances in µS of two levels, whose exponent is 0.08."""
    return format_rows(header, [format_row(t, 5 * t**-0.08, 25 * t**-0.08) for t in times])


def get_step(device, direction):
    return (getattr(device.pulse, f"after_{direction}")[18] - device.pulse.conductances[18]) * 1e6


LEVEL_CASES = {
    "read voltage": (format_levels("level,Vread,I (uA)", lambda n, g: (n, 0.3, 0.3 * g)), "", 0),
    "either sign": (
        format_levels("level,V (mV),I (uA)", lambda n, g: (n, 200 - 400 * n, (0.2 - 0.4 * n) * g)),
        "",
        0,
    ),
    "reversed level": (
        format_levels("level,I (uA)", lambda n, g: (n, (0.2 - 0.4 * n) * g)),
        "--read-voltage 0.2",
        0,
    ),
    "write rows": (
        format_levels("level,Bias,R (MOhm)", lambda n, g: (n, 3, f"0.002\n{n}", 0.2, 1 / g)),
        "",
        1,
    ),
    "phase": (format_levels("level,Mode,G (uS)", lambda n, g: (n, "Write", f"700\n{n}", "Read", g)), "", 1),
    "operation": (
        format_levels("level,operation,G (uS)", lambda n, g: (n, "set", f"700\n{n}", "read", g)),
        "",
        1,
    ),
    "filter": (format_levels("level,x,G (uS)", lambda n, g: (n, 7, f"700\n{n}", 2, g)), "--where 'x<3'", 0),
    "letter case": (
        format_levels("state,G (uS)", lambda n, g: (["ab", "cd"][n] if g % 5 else ["AB", "Cd"][n], g)),
        "",
        0,
    ),
    "unicode": (
        format_levels(
            "state,G (uS)", lambda n, g: (unicodedata.normalize("NFC" if g % 5 else "NFD", "éü"[n]), g)
        ),
        "",
        0,
    ),
    "missing-value names": (format_levels("state,G (uS)", lambda n, g: (["NA", "None"][n], g)), "", 0),
    "numeric names": (format_levels("level,G (uS)", lambda n, g: (["1E2", "100"][n], g)), "", 0),
    "limits": (format_levels("level,G (uS),G min", lambda n, g: (n, g, g - 1)), "", 0),
    "row numbers": ("Sample no,a,b\n1,4,24\n2,5,25\n3,6,26\n", "--wide levels --unit uS", 0),
    "identifiers": ("Lfd,a,b\n11,4.5,24\n25,5,25\n38,5.5,26\n", "--wide levels --unit uS", 1),
    "voltage headers": ("0.8 V,1.2 V\n4,24\n5,25\n6,26\n", "--wide levels --unit uS", 0),
    "footer": (
        "run,a,b\n1,4,24\n2,5,25\n3,6,26\nMittelwert,5,25\nStreuung,1,1\n",
        "--wide levels --unit uS",
        0,
    ),
    "statistics": (
        "cell,a,b\nx,4,24\ny,6,26\nMean,5,25\nStd Dev,1,1\nMax,6,26\n",
        "--wide levels --unit uS",
        0,
    ),
    "unlabelled footer": ("a,b\n4,24\n5,25\n6,26\n\n5,25\n1,1\n", "--wide levels --unit uS", 0),
    **{
        name: (text, "--wide levels --unit uS", suggestions)
        for name, text, suggestions in (
            ("target row", "cell,a,b\nTarget,9,30\n1,4,24\n2,5,25\n3,6,26\n", 0),
            ("pivot table", "Row Labels,a,b\nD1,4,24\nD2,6,26\nGrand Total,10,50\n", 0),
            ("unknown statistics", "cell,a,b\nD1,4,24\nD2,6,26\nMean,5,25\nCV,28,6\nQ1,4,24\nQ3,9,27\n", 0),
            ("group means", "cell,a,b\nA1,4,24\nMean,4,24\nB1,5,25\nB2,6,26\nMean,5.5,25.5\n", 0),
            ("error bars", "a,a err,b,b_SD\n4,0.5,24,1\n6,0.4,26,2\n", 1),
            ("ratio", "HRS,LRS,Ratio\n4,24,6\n6,26,4.3\n", 1),
            ("mean column", "a,b,Mittel\n4,24,14\n6,26,16\n5,25,15\n", 1),
            ("last column counts", "a,b,Zelle\n4,24,1\n6,26,2\n5,25,3\n", 1),
            ("constant column", "a,b,U\n4,24,0.2\n6,26,0.2\n5,25,0.2\n", 1),
            ("outside the family of names", "HRS,LRS,Thickness\n4,24,11\n6,26,9\n5,25,14\n", 1),
            ("constant level", "HRS,LRS\n5,24\n5,26\n5,25\n", 0),
            ("unknown unit", "a,b,Area (um2)\n4,24,9\n6,26,100\n", 1),
        )
    },
    "subtotals": ("level,G (uS)\nx,4\nx,6\nx Average,5\ny,25\ny Average,25\nGrand Average,12\n", "", 0),
    "spaces in names": ("level,G (uS)\nL0,4\nL 0,6\nL_1,24\nl1,26\nL2,90\n", "--where 'level!=L 2'", 0),
    "voltage in the preamble": ("Vread = 200 mV\nlevel,I (uA)\n0,1\n1,5\n", "--read-voltage 0.1", 1),
    "read flag": (format_levels("level,Read,G (uS)", lambda n, g: (n, 0, f"700\n{n}", 1, g)), "", 1),
    "voltage per column": ("V1,I1,V2,I2\n0.1,5e-7,0.2,5e-6\n0.1,5e-7,0.2,5e-6\n", "--wide levels", 0),
    "grounded terminal": (
        format_levels("level,AV,AI,BV,BI", lambda n, g: (n, 0.1, g / 1e7, 0, -g / 1e7)),
        "",
        0,
    ),
    "zero resistance": (format_levels("level,R (MOhm)", lambda n, g: (n, 1 / g)) + "1,0\n", "", 0),
    "repeated header": ("level,G (uS)\n0,4\n1,24\nlevel,G (uS)\n0,6\n1,26\n", "", 0),
    "file per level": (["G (uS)\n4\n6\n", "G (uS)\n24\n26\n"], "", 1),
}


@pytest.mark.parametrize("name", LEVEL_CASES)
def test_level_layouts(name, fit_text):
    device, output = fit_text(*LEVEL_CASES[name])
    assert device, output
    assert device.levels == pytest.approx((5e-6, 25e-6))


def format_2450(conductance):
    header = (
        "Style,Standard\nCount,4\nIndex,Reading,Unit,Range Digits,Value,Unit,Date,Time,Fractional Seconds"
    )
    clock = [pd.Timestamp("2026-03-04 23:59:00") + pd.Timedelta(seconds=t) for t in TIMES + 0.5]
    rows = [
        (
            n,
            1e-7 * conductance * (t + 0.5) ** -0.08 * 1.5**0.08,
            "Amp DC",
            1e-5,
            0.1,
            "Volt DC",
            f"{c:%Y-%m-%d,%H:%M:%S}",
            0.5,
        )
        for n, (t, c) in enumerate(zip(TIMES, clock, strict=True))
    ]
    return format_rows(header, rows)


WIDE = "--wide levels --unit uS"
DRIFT_CASES = {
    "wide": (format_drift("Delay,a,b", lambda *row: row), WIDE, 0),
    "unknown time": (format_drift("Age,a,b", lambda *row: row), WIDE, 1),
    "unnamed axis": (format_drift("Zeit,a,b", lambda *row: row), WIDE, 1),
    "pairs": (format_drift("t,G,t,G", lambda t, a, b: (t, a, t, b)), WIDE, 0),
    "origin": (
        format_drift(
            "Time,R,Time,R\ns,MOhm,s,MOhm\n,off,,on", lambda t, a, b: (t, 1 / a, 3 * t, 3**0.08 / b)
        ),
        "--wide levels",
        0,
    ),
    "unix": (format_drift("time,a,b", lambda t, *g: (t + 1.8e9, *g)), f"{WIDE} --programmed-at 1.8e9", 0),
    "dates": (
        format_drift(
            "Timestamp,a,b",
            lambda t, *g: (f"{pd.Timestamp(t, unit='s'):%d.%m.2026 %X}".replace("01.01", "25.01"), *g),
        ),
        f"{WIDE} --programmed-at '2026-01-25 00:00:00'",
        0,
    ),
    "programming time": (
        format_drift("time,Programmed at,a,b", lambda t, *g: (t + 1.8e9, 1.8e9, *g)),
        WIDE,
        0,
    ),
    "file per cell": ([format_drift("t (s),G (uS)", lambda t, *g, n=n: (t, g[n])) for n in (0, 1)], "", 1),
    "keithley 2450": (
        [format_2450(5), format_2450(25)],
        "--per-file level --programmed-at '2026-03-04 23:59'",
        0,
    ),
}


@pytest.mark.parametrize("name", DRIFT_CASES)
def test_drift_layouts(name, fit_text):
    device, output = fit_text(*DRIFT_CASES[name])
    assert device, output
    assert device.statistics.means == pytest.approx((5e-6, 25e-6))
    assert device.statistics.exponent_means == pytest.approx((0.08, 0.08))


RAMP = np.r_[np.arange(4, 25), 24 - 0.5 * np.arange(1, 17)]  # µS; a partial RESET
POLARITY = np.where(np.arange(len(RAMP)) <= 20, 1, -1)
PULSES = list(zip(range(len(RAMP)), POLARITY, RAMP, strict=True))
B1500_RECORD = format_rows(
    "SetupTitle, Pulses\nTestParameter, Channel.IName, I1, I2, I3, I4\nDataName, V1, V2, I1",
    [("DataValue", 0.2, 0, 0.2e-6 * g) for g in RAMP],
)
PULSE_CASES = {
    "partial reset": (format_rows("pulse,G (uS)", [(n, g) for n, _, g in PULSES]), "", 0),
    "negative reads": (
        format_rows("pulse,I (uA)", [(n, 0.2 * s * g) for n, s, g in PULSES]),
        "--read-voltage 0.2",
        0,
    ),
    "write rows": (format_rows("V,I (A)", [(-2 * s, "1e-3\n0.2", 0.2e-6 * g) for _, s, g in PULSES]), "", 1),
    "b1500": (B1500_RECORD * 2, "", 1),
    "arc one": (
        format_rows(
            "Wafer 7\nTue Mar  3 09:00:00 2026\n"
            "Wordline,Bitline,Resistance,Amplitude (V),Pulse width (s),Tag,ReadTag,ReadVoltage",
            [(2, bit, 1e6 / g, 1.2 * s, 1e-6, "P", "R2", 0.5) for bit in (3, 4) for _, s, g in PULSES],
        ),
        "",
        1,
    ),
}


@pytest.mark.parametrize("name", PULSE_CASES)
def test_pulse_layouts(name, fit_text):
    device, output = fit_text(*PULSE_CASES[name])
    assert device, output
    assert device.window == pytest.approx((4e-6, 24e-6))
    assert (get_step(device, "set"), get_step(device, "reset")) == pytest.approx((1, -0.5), rel=1e-3)


@pytest.mark.parametrize("glitch", [0, 4, -4])
def test_noise_neither_hides_a_partial_reset_nor_adds_a_ramp(glitch):
    g = RAMP + np.random.default_rng(0).normal(0, 0.15, len(RAMP))
    g[10] += glitch
    ramps = fit_device(pd.DataFrame({"pulse": range(len(g)), "G (uS)": g})).ramps
    assert [(ramp.is_set, len(ramp.g)) for ramp in ramps] == [(True, 21), (False, 17)]


def test_interleaved_cells_keep_their_own_directions():
    cells = [
        pd.DataFrame({"cell": cell, "pulse": range(9), "direction": [None] + [word] * 8, "G (uS)": g})
        for cell, word, g in (("a", "set", np.arange(4, 13)), ("b", "reset", np.arange(12, 3, -1)))
    ]
    ramps = fit_device(pd.concat(cells).sort_index(kind="stable")).ramps
    assert [(ramp.cell, ramp.is_set, len(ramp.g)) for ramp in ramps] == [("a", True, 9), ("b", False, 9)]


def test_a_sample_of_many_ramps_gives_the_same_step(monkeypatch):
    monkeypatch.setattr("memsyn.fitting.pulses._MAX_STEPS", 200)
    fit = fit_device(pd.DataFrame({"pulse": np.tile(range(len(RAMP)), 30), "G (uS)": np.tile(RAMP, 30)}))
    assert (get_step(fit.device, "set"), get_step(fit.device, "reset")) == pytest.approx((1, -0.5), rel=1e-3)
    assert "SET was fitted to a random 10 of its 30 ramps" in fit.notes.remarks


def test_keithley_4200_workbook_needs_no_sheet(tmp_path):
    with pd.ExcelWriter(tmp_path / "a.xlsx") as writer:
        data = pd.DataFrame({"TimeOutput": range(len(RAMP)), "VMeasCh1": 0.2, "IMeasCh1": 0.2e-6 * RAMP})
        data.to_excel(writer, sheet_name="Data", index=False)
        pd.DataFrame({"Test Name": ["pulse"]}).to_excel(writer, sheet_name="Settings")
    assert fit_device(tmp_path / "a.xlsx", wide="ramps").device.window == pytest.approx((4e-6, 24e-6))


@pytest.mark.parametrize(
    ("header", "names"),
    [
        ("cell", ["1.1", "1.10", "1.100"]),
        ("cell", ["1E2", "100", "0100"]),
        ("Die,cell", ["a,1", "b,1", "c,1"]),
    ],
)
def test_similar_cell_names_stay_distinct(header, names, fit_text):
    rows = [(name, g, t, (g + n) * t**-0.05) for n, name in enumerate(names) for g in (5, 25) for t in TIMES]
    device, output = fit_text(format_rows(f"{header},level,t (s),G (uS)", rows))
    assert device.statistics.sigmas == pytest.approx((1e-6, 1e-6))
    assert "G (uS): conductance in µS" in output and "t (s): time" in output


def test_a_scan_gives_no_drift(fit_text):
    g = np.random.default_rng(0).normal(np.tile([5, 25], 40), 0.5)
    device, output = fit_text(
        format_rows("cell,level,time,G (uS)", [(n, n % 2, 30 + 2 * n, g[n]) for n in range(80)])
    )
    assert device.statistics.sigmas == pytest.approx([1e-6 * g[n::2].std(ddof=1) for n in (0, 1)], rel=1e-3)
    assert not device.statistics.exponent_means and "time of a scan" in output


@pytest.mark.filterwarnings("error")
def test_an_infinite_value_in_a_wide_table_is_excluded(fit_text):
    device, _ = fit_text("a,b,c\ninf,24,50\n4,26,51\n6,25,49\n", WIDE)
    assert device.levels == pytest.approx((5e-6, 25e-6, 50e-6))


def test_noise_about_zero_stays_in_the_mean(fit_text):
    rows = [(n, 50 * n + noise) for n in (0, 1) for noise in (-3, -2, -1, 1, 3, 5)]
    device, _ = fit_text(format_rows("level,I (nA)", rows), "--read-voltage 0.1")
    assert device.levels == pytest.approx((5e-9, 505e-9))


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (LEVEL_CASES["read voltage"][0], "--read-voltage 0.1", "contradicts 'Vread'"),
        (DRIFT_CASES["unix"][0], WIDE, "--programmed-at"),
        (DRIFT_CASES["unix"][0], f"{WIDE} --programmed-at 0", "--allow drift"),
        (DRIFT_CASES["unix"][0], f"{WIDE} --programmed-at 1.9e9", "before the programming time"),
        (
            "time,a,b\n01/02/2026 9:00,5,9\n03/02/2026 9:00,4,8",
            f"{WIDE} --programmed-at '01/02/2026 8:00'",
            "day or the month",
        ),
        (format_drift("time,a,b", lambda t, *g: (t + 5000, *g)), WIDE, "clock times"),
        (format_levels("level,Vds,I (uA)", lambda n, g: (n, 0.2, g)), "--read-voltage 0.1", "may contradict"),
        (format_rows("pulse,G (uS)", [(n, 900 if n % 2 else 5 + n) for n in range(20)]), "", "alternate"),
        (
            format_drift("foo,cell,t,a,b", lambda t, *g: ("x", 0, t, *g, "\ny", 0, t, *g)).replace(
                ",\n", "\n"
            ),
            WIDE,
            "chip=#1",
        ),
        ("level,G (S)\n0,0.2\n1,0.9", "", "--allow window"),
        ("level,G (uS)\n0,10\n1,10.01", "", "--allow window"),
        (format_levels("level,G (uS)", lambda *row: row, [1] * 9), "", "--allow zero-spread"),
        ("level,G (uS)\n0,5\n1,25\n0,open\n1,open", "", "--allow excluded-rows"),
        ([format_drift("cell,t,a,b", lambda *row: (0, *row))] * 2, WIDE, "--per-file chip"),
        (
            format_levels(
                "level,foo,G (uS)", lambda n, g: (n, "a", f"{2 * g}\n{n}", "b", g), [0.9, 1, 1.1] * 3
            ),
            "",
            "the values depend on it",
        ),
        (
            format_levels("level,temp (C),G (uS)", lambda n, g: (n, 85, f"{g}\n{n}", 25, g)),
            "",
            "--where 'temp (C)=85'",
        ),
        (
            format_levels("level,foo,G (uS)", lambda n, g: (n, g / (5 + 20 * n), g), np.linspace(1, 2, 99)),
            "",
            "the values depend on it",
        ),
        ("level,G (uS)\na,4\n,5\n,6\nb,24\n,25\n,26", "", "most rows have no level"),
        ("pulse,G (uS)\n1,900\n1,5\n2,900\n2,6\n3,900\n3,7", "", "repeats a pulse number"),
        ("level,G (uS)\n0,5\n1,25\nlevel,R (ohm)\n0,9\n1,3", "", "several tables"),
        ("level,G,Unit\n0,5,uS\n1,0.1,mS", "", "the unit varies"),
        ("pulse,ΔG (uS)\n1,1\n2,2\n3,3\n4,5", "", "computed from other values"),
        ("level,I @ 0.2V (uA)\n0,1\n1,5", "--read-voltage 0.1", "give --read-voltage 0.2"),
        ("level,G (uS)\n0,5\n1,25", "--where level=7", "matches no row"),
        ("level,G (uS)\n0,5\n1,25", "--where mode=read", "no such column"),
        ("level,G (uS)\n0,5\n1,25", "--programmed-at 5", "no effect"),
        *(
            ("5\n25", f"--unit uS --level-of-row '{text}'", "takes i, integers")
            for text in ("i.T", "i//0", "9**i", "abs(i)", "i*0.5")
        ),
    ],
    ids=lambda value: str(value)[:20],
)
def test_refusals_name_the_cause(text, options, message, fit_text):
    device, error = fit_text(text, options)
    assert device is None and message in error


def test_a_check_can_be_overridden(fit_text):
    assert fit_text("level,G (S)\n0,0.2\n1,0.9", suggestions=1)[0].levels == (0.2, 0.9)
    device, _ = fit_text("HRS,Ratio\n4,24\n6,26\n", "--wide levels --unit uS --allow value-columns")
    assert device.levels == pytest.approx((5e-6, 25e-6))


def test_the_size_limit_is_checked_before_reading(tmp_path, monkeypatch):
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(b"1,2\n" * 1000))
    monkeypatch.setattr("memsyn.core.tables.MAX_BYTES", 3000)
    monkeypatch.setattr("gzip.open", None)
    with pytest.raises(MemsynError, match="over 1 GB"):
        fit_device(tmp_path / "a.csv.gz")


def create_reads():
    rng = np.random.default_rng(0)
    names = ["chip", "cell", "level", "time"]
    reads = pd.MultiIndex.from_product(
        [["A", "B"], ["1.1", "1.10", "2"], ["NA", "mid", "hi"], TIMES], names=names
    )
    reads = reads.to_frame(index=False)
    initial = np.repeat(np.tile([5, 15, 45], 6) * rng.normal(1, 0.05, 18), len(TIMES))
    return reads.assign(g=initial * reads["time"] ** -0.05 * rng.normal(1, 0.005, len(reads)))


def write_random_layout(rng, directory):
    """Write `create_reads` in a random layout; return the paths and the options that describe it."""

    def choose(*choices):
        return choices[rng.integers(len(choices))]

    reads, options = create_reads(), {"columns": {}}
    quantity = choose("G (uS)", "R [kOhm]", "Current_nA")
    reads["g"] = {"G": reads["g"], "R": 1e3 / reads["g"], "C": 200 * reads["g"]}[quantity[0]]
    is_wide = choose(False, False, True)
    if is_wide:
        reads = reads.pivot(index=["chip", "cell", "time"], columns="level", values="g").reset_index()
        options |= {"wide": "levels", "unit": {"G": "uS", "R": "kOhm", "C": "nA"}[quantity[0]]}
    else:
        reads["level"] = [choose(str.upper, str.lower)(level) for level in reads["level"]]
    values = ["NA", "mid", "hi"] if is_wide else ["g"]
    if quantity[0] == "C":
        signs = rng.choice(choose([1], [-1], [1, -1]), len(reads))
        reads[values] = reads[values].mul(signs, axis=0)
        if choose(True, False):
            reads[choose("Vread", "Voltage (V)")] = 0.2 * signs
        else:
            options["read_voltage"] = 0.2
    if write_column := choose(None, None, "Mode", "xyz", "voltage"):
        writes = reads.assign(**dict.fromkeys(values, 777.0))
        if write_column == "voltage" and "read_voltage" not in options:
            write_column = next((name for name in reads if name.startswith("V")), "V")
            reads[write_column], writes[write_column] = reads.get(write_column, 0.2), 2.5
            options["read_voltage"] = 0.2
        else:
            write_column = write_column.replace("voltage", "Phase")
            reads[write_column], writes[write_column] = "read", "write"
            options["where"] = f"{write_column}=read"
        reads = pd.concat([writes, reads]).sort_index(kind="stable")
    if clock := choose(None, None, "unix", "iso"):
        reads["time"] = reads["time"] + 1_800_000_000
        reads["time"] = reads["time"] if clock == "unix" else pd.to_datetime(reads["time"], unit="s")
        options["programmed_at"] = 1.8e9 if clock == "unix" else "2027-01-15T08:00:00"
    headers = {"g": quantity, "time": choose("time", "Delay", "Age"), "chip": choose("Die", "Lot")}
    options["columns"] |= {"time": "Age"} if headers["time"] == "Age" else {}
    reads = reads.assign(**choose({}, {"Operator": "kim"}, {"Index": range(len(reads))}))
    reads = choose(reads, reads.sample(frac=1, random_state=0), reads[rng.permutation(reads.columns)])
    parts = [reads]
    if per_file := choose(None, "chip", None if is_wide else "level"):
        parts = [part.drop(columns=per_file) for _, part in reads.groupby(reads[per_file].str.lower())]
        options["per_file"] = per_file
    options["columns"] |= {"chip": "Lot"} if headers["chip"] == "Lot" and per_file != "chip" else {}
    separator, decimal = choose((",", "."), (";", ","), ("\t", "."), ("\t", ","))
    preamble, has_footer = choose("", "Retention, run 3\n\n", "# comment\n"), choose(True, False)
    paths = [directory / f"{index}.csv" for index in range(len(parts))]
    for path, part in zip(paths, parts, strict=True):
        if has_footer and part.columns[0] not in values:
            average = pd.DataFrame([part.iloc[0].to_dict() | {part.columns[0]: "Average"}])
            footer = average.to_csv(index=False, header=False, sep=separator, decimal=decimal)
        else:
            footer = ""
        text = io.StringIO()
        part.rename(columns=headers).to_csv(text, index=False, sep=separator, decimal=decimal)
        path.write_text(preamble + text.getvalue() + footer, encoding="utf-8")
    return paths, options


@pytest.fixture(scope="module")
def expected_statistics():
    return fit_device(create_reads().rename(columns={"g": "G (uS)"})).device.statistics


def assert_same_statistics(fit, expected):
    for key in ("means", "sigmas", "read_sigmas", "exponent_means", "first_read", "max_time"):
        assert getattr(fit.device.statistics, key) == pytest.approx(getattr(expected, key), rel=2e-3), key


@pytest.mark.parametrize("seed", range(8))
def test_a_random_layout_gives_the_same_card_or_a_refusal(seed, tmp_path, expected_statistics):
    paths, options = write_random_layout(np.random.default_rng(seed), tmp_path)
    assert_same_statistics(fit_device(*paths, **options), expected_statistics)
    for omitted in (key for key in options if options[key]):
        try:
            fit = fit_device(*paths, **{key: options[key] for key in options if key != omitted})
        except MemsynError:
            continue
        assert_same_statistics(fit, expected_statistics)
