#!/bin/bash
# Makes rxe0 in the guest, mounts its disk, runs /control/command, and powers off.
trap 'sync; echo o >/proc/sysrq-trigger; sleep 60' EXIT
set -e
export PATH=/usr/sbin:/usr/bin:/sbin:/bin

echo guest >/proc/sys/kernel/hostname
ip link set lo up
ip link add wire0 type dummy
ip link set wire0 mtu 9000 multicast on up
ip address add 10.99.0.1/24 dev wire0
rdma link add rxe0 type rxe netdev wire0
ulimit -l unlimited
echo 32 >/proc/sys/vm/nr_hugepages
mount /dev/vda /var/tmp
chmod 1777 /var/tmp
if [[ -f /control/share ]]; then
  mount -t 9p -o trans=virtio,version=9p2000.L,msize=512000 share "$(cat /control/share)"
fi

# Through pipes, since a port can be opened only once and programs open /dev/stderr.
mkfifo /run/stdout /run/stderr
ports=(/dev/vport*)
cat /run/stdout >"${ports[0]}" &
cat /run/stderr >"${ports[1]}" &
touch /control/started
status=0
# Whatever the command leaves running ends with its PID namespace.
unshare --pid --fork --mount-proc bash /control/command </dev/null >/run/stdout 2>/run/stderr || status=$?
wait
echo "$status" >/control/status
