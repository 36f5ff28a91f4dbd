#!/bin/bash
# Stands in for `freeflow launch -n N -- mpirun ARGUMENT...` with Open MPI 4, but starts each container
# with the `freeflow run` on the PATH, which may put it on another host.
set -eu

if [[ -v MPI_PIPES ]]; then # mpirun calls this script too, in the place of ssh
  echo "${*:2}" >"$MPI_PIPES/$1"
  exit
fi

MPI_PIPES=$(mktemp -d)
export MPI_PIPES
trap 'jobs -p | xargs -r kill 2>/dev/null || true; wait; rm -rf "$MPI_PIPES"' EXIT
hosts=rank1
for rank in $(seq 2 "$3"); do
  pipe=$MPI_PIPES/rank$rank
  hosts+=,rank$rank
  mkfifo "$pipe"
  freeflow run --ip "10.0.0.$rank" --name "rank$rank" -- \
    sh -c "echo >&3; exec sh \"\$0\" 3>&-" "$pipe" 3>"$pipe.started" &
  # If the container cannot start, mpirun must not wait for it.
  until [[ -s $pipe.started ]]; do
    kill -0 $! 2>/dev/null || exit 1
    sleep 0.02
  done
done
freeflow run --ip 10.0.0.1 --name rank1 -- mpirun --host "$hosts" --bind-to none \
  --mca plm_rsh_agent "$0" --leave-session-attached "${@:6}"
