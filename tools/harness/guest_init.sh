#!/busybox sh
# shellcheck shell=dash
# The guest's first process. It lays a scratch layer over the host's files and runs /control/boot.
set -e
/busybox mkdir -p /bin /host /scratch /new
/busybox --install -s /bin
for module in /modules/*.ko; do insmod "$module"; done

mount -t 9p -o trans=virtio,version=9p2000.L,msize=512000,cache=loose,ro host /host
mount -t tmpfs scratch /scratch
mkdir /scratch/upper /scratch/work
mount -t overlay -o lowerdir=/host,upperdir=/scratch/upper,workdir=/scratch/work root /new
mount -t proc proc /new/proc
mount -t sysfs sys /new/sys
mount -t devtmpfs dev /new/dev
mkdir -p /new/dev/shm /new/control
mount -t tmpfs shm /new/dev/shm
mount -t tmpfs run /new/run
ln -s /proc/self/fd /new/dev/fd
ln -s fd/0 /new/dev/stdin
ln -s fd/1 /new/dev/stdout
ln -s fd/2 /new/dev/stderr
mount -t 9p -o trans=virtio,version=9p2000.L control /new/control
exec switch_root /new /bin/bash /control/boot
