#!/bin/bash
# Runs one file of system tests under Bazel, with the distribution's Python.
exec /usr/bin/python3 -B -m pytest -q -rs --durations=8 -p no:cacheprovider --import-mode=importlib \
  --rootdir=. --junitxml="$XML_OUTPUT_FILE" "$@"
