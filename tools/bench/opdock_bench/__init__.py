"""Benchmarks of opdock against its peers. Start them with tools/bench/run."""
