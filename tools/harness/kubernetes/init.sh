#!/bin/bash
# PID 1 of a sandbox or of one of its hosts: init.sh "HIERARCHY..." NAME [DISK]
# It prints "ready", and ends with all other processes when its input closes.
set -euo pipefail
read -r -a hierarchies <<<"$1"
name=$2 disk=${3:-}

# Only the hierarchies that the machine has: mounting another would create it for the whole machine.
mount_sys() {
  umount --lazy /sys
  mount -t sysfs -o ro sysfs /sys
  mount -t tmpfs -o mode=755 tmpfs /sys/fs/cgroup
  local hierarchy folder controller
  for hierarchy in "${hierarchies[@]}"; do
    folder=/sys/fs/cgroup/${hierarchy#name=}
    mkdir "$folder"
    mount -t cgroup -o "${hierarchy/#name=/none,name=}" cgroup "$folder"
    [[ $hierarchy == *,* ]] || continue
    for controller in ${hierarchy//,/ }; do ln -s "$hierarchy" "/sys/fs/cgroup/$controller"; done
  done
}

# Few sysctls outside net/ belong to a namespace, so the rest is read-only. A kubelet refuses to
# start unless it can set six of them, or finds them set. It finds plain files with those values.
protect_sysctls() {
  mount --bind /proc/sys /proc/sys
  mount --bind /proc/sys/net /proc/sys/net
  mount -o remount,bind,ro /proc/sys
  mkdir /run/.sysctls
  local setting file
  for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    [[ -e /proc/sys/${setting%=*} ]] || continue
    file=/run/.sysctls/${setting##*/}
    echo "${setting#*=}" >"$file"
    mount --bind "$file" "/proc/sys/${setting%=*}"
  done
}

mount_disk() {
  local folder
  for folder in etc usr; do
    mkdir -p "$disk/$folder" "$disk/.work/$folder"
    mount -t overlay -o "lowerdir=/$folder,upperdir=$disk/$folder,workdir=$disk/.work/$folder" overlay "/$folder"
  done
  for folder in opt var/cache var/lib var/log var/tmp; do
    mkdir -p "$disk/$folder"
    mount --bind "$disk/$folder" "/$folder"
  done
}

# A new host inherits neither the machine's identity nor its engines' configuration.
first_boot() {
  rm -rf /etc/{cdi,cni,containerd,docker,hostname,hosts,machine-id,resolv.conf}
  echo "$name" >/etc/hostname
  echo "127.0.0.1 localhost" >/etc/hosts
  tr -d - </proc/sys/kernel/random/uuid >/etc/machine-id
}

echo "$name" >/proc/sys/kernel/hostname
mount -t tmpfs -o mode=755 tmpfs /run
mount -t tmpfs tmpfs /dev/shm
mount_sys
protect_sysctls
ip link set lo up
echo 1 >/proc/sys/net/ipv4/ip_forward
if [[ -n $disk ]]; then
  mount_disk
  [[ -e $disk/etc/machine-id ]] || first_boot
  # The kernel lets a user namespace mount /proc only if some /proc is wholly visible.
  mkdir /run/.proc
  mount -t proc proc /run/.proc
  # A kubelet needs mounts to propagate to pods. unshare has already cut them off from the machine.
  mount --make-rshared /
fi
echo ready
# bash stays PID 1, because it reaps orphans while it waits.
cat >/dev/null
exit 0
