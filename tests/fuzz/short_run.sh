#!/bin/bash
# A short, seeded run of one fuzzer. It prints the input that fails.
exec "$1" -seed=1 -runs=10000 -len_control=0 -max_len=512 -timeout=60 \
  -artifact_prefix="$TEST_UNDECLARED_OUTPUTS_DIR/"
