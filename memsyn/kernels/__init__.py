"""The numba set-up and the SIMD code: arrays in, arrays out."""
