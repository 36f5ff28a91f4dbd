#!/bin/bash
# A short, seeded run of one fuzzer: short_run.sh FUZZER [SEED_INPUT...]. It prints an input that fails.
fuzzer=$1
shift
inputs=$TEST_TMPDIR/inputs
mkdir "$inputs"
(($# == 0)) || cp "$@" "$inputs"
# Compared addresses and the clock would steer the search, and a failure could not be repeated.
exec "$fuzzer" -seed=1 -use_cmp=0 -reload=0 -print_funcs=0 -runs=3000 -len_control=0 \
  -max_len=$(($# == 0 ? 512 : 2048)) -timeout=60 -artifact_prefix="$TEST_UNDECLARED_OUTPUTS_DIR/" "$inputs"
