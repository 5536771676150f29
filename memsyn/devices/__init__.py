"""Device cards and cell state: programming, pulses, drift and reads."""
