"""Benchmarks: each figure is measured beside a peer, in the same run."""
