"""Benchmarks of tilewright beside its peers. Start with `python -m bench --help`."""
