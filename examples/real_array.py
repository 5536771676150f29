"""Both networks on real arrays: accuracy against tile size and wire resistance, and against energy."""

from pathlib import Path

import pandas as pd

import memsyn

# In addition to the card's tiles, wires, selectors and converters.
NON_IDEALITIES = {
    "read_noise_per": "vector",
    "stuck_low": 0.001,
    "stuck_high": 0.001,
    "verify_tolerance": 0.05,
    "time": 3600,
}


def main(
    data: str = "mnist-sample",
    sizes: str = "32,128,512",
    ohms: str = "1,10,50",
    trials: int = 5,
    out: Path = Path("results/real-array"),
    quick: bool = False,
    overwrite: bool = False,
) -> None:
    """Sweep the tile `sizes` and the wire resistances per segment, `ohms`; both are comma-separated."""
    hybrid = memsyn.HybridExperiment(
        design="compact", presentations=300 if quick else 4000, training={"steps": 20} if quick else {}
    )
    emstdp = memsyn.EmstdpExperiment(epochs=1 if quick else None)
    tables = []
    for size in map(int, sizes.split(",")):
        for resistance in map(float, ohms.split(",")):
            circuit = memsyn.load_circuit(
                "tile-128", rows=size, columns=size, row_ohms=resistance, column_ohms=resistance
            )
            # Spikes switch the transistors, so they need no DAC; pixels drive the rows.
            for network, circuit_overrides in (
                (hybrid, {}),
                (
                    emstdp,
                    {"topology": "gated", "dac_bits": None, "comparator_offset": 0, "comparator_noise": 0},
                ),
            ):
                settings = NON_IDEALITIES | {"circuit": circuit.replace(**circuit_overrides), "trainings": 1}
                results = memsyn.sweep(
                    network, data, trials=trials, out=out / "{study}", report=False, **settings
                )
                tables.append(results.table.assign(network=network.network, rows=size, ohms=resistance))
    table = pd.concat(tables)
    memsyn.print_table(
        table.groupby(["network", "rows", "ohms"], as_index=False)[["accuracy", "energy_joules"]].mean(), data
    )
    accuracy = memsyn.accuracy_curves(table, "rows", ["network", "ohms"], f"{data}: ohms per wire segment")
    print(memsyn.save_figure(accuracy, out / "array_size", overwrite))
    energy = memsyn.energy_points(table, ["network", "ohms", "rows"], data)
    print(memsyn.save_figure(energy, out / "energy", overwrite))


if __name__ == "__main__":
    memsyn.run_script(main)
