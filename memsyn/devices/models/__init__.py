"""One class per physical model of a cell's programming error, drift and read noise."""
