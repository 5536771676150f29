"""Netlist parsing, the ngspice runner, and test benches for cells and arrays."""
