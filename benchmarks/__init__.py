"""Benchmarks. `make bench ARGS=--help` lists them; docs/performance.md has the method and the figures."""
