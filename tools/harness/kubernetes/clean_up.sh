#!/bin/bash
# Waits for its input to close, then removes cgroups and a folder: clean_up.sh FOLDER CGROUP...
# FOLDER may be empty. As a process of its own, this works even if the test was killed.
set -u
folder=$1
shift

remove_cgroups() {
  local cgroup state status=0
  for cgroup; do
    [[ -d $cgroup ]] || continue
    # A paused container cannot die.
    while read -r state; do echo THAWED >"$state"; done < <(find "$cgroup" -name freezer.state)
    find "$cgroup" -depth -type d -delete || status=1
  done 2>/dev/null
  return "$status"
}

cat >/dev/null
deadline=$((SECONDS + 60))
until remove_cgroups "$@"; do
  ((SECONDS < deadline)) || { echo "processes remain in $1" >&2; exit 1; }
  sleep 0.05
done
[[ -z $folder ]] || rm -rf --one-file-system "$folder"
