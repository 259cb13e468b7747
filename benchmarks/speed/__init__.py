"""The speed benchmark: `python -m benchmarks.speed --help`. Each part yields rows of measurements."""
