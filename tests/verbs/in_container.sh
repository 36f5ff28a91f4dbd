#!/bin/bash
# Runs a test program in a container on a router of its own: in_container.sh PROGRAM [ARGUMENT...]
set -euo pipefail

freeflow=$PWD/tools/installed/bin/freeflow
export FREEFLOW_DIR=$TEST_TMPDIR/host
trap '"$freeflow" down' EXIT
"$freeflow" up --nic "${TEST_NIC:-soft}"
[[ ${TEST_DATAPATH:-} != direct ]] ||
  "$freeflow" apply -f - <<<'tenants: [{name: default, datapath: direct}]'
"$freeflow" run -- "$@"
