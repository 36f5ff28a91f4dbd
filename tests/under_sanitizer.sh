#!/bin/bash
# Runs a test, and fails if any process that it started has a sanitizer's report. A daemon's would
# otherwise go to a log that nobody reads.
reports=$(mktemp -d /tmp/freeflow-reports-XXXXXX) || exit
trap 'rm -rf "$reports"' EXIT
chmod 1777 "$reports"
# A report in the guest does not come out, so it must also stop the process.
common=log_path=$reports/report:log_exe_name=1:halt_on_error=1
export ASAN_OPTIONS=$common:verify_asan_link_order=0
export UBSAN_OPTIONS=$common:print_stacktrace=1 TSAN_OPTIONS=$common
"$@"
status=$?
if grep -rqE 'ERROR|WARNING: Thread|runtime error' "$reports"; then
  head -n 150 "$reports"/* | head -n 600
  exit 1
fi
exit "$status"
