"""Runs FreeFlow as a user would. The system tests and the benchmarks share it."""
