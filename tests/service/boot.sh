#!/bin/bash
# boot.sh FOLDER PYTHON_HOME LIBRARIES: boots systemd on a throw-away copy of this machine.
# It must be the first process of new PID, mount, network, UTS, IPC and cgroup namespaces.
# FOLDER, the Python and its libraries appear in /srv, read-only.
set -eu
[ $$ = 1 ]
folder=$1 layers=$1/layers root=$1/layers/root

mkdir "$layers"
mount -t tmpfs -o mode=755 tmpfs "$layers"
mkdir "$layers/upper" "$layers/work" "$root"
mount -t overlay -o "lowerdir=/,upperdir=$layers/upper,workdir=$layers/work" overlay "$root"
for place in dev run tmp srv etc/systemd/system; do
    mkdir -p "$root/$place"
    mount -t tmpfs -o mode=755 tmpfs "$root/$place"
done
chmod 1777 "$root/tmp"
rm -rf "$root"/{opt,etc,var/lib,var/cache}/spid

share() {
    if [ -d "$1" ]; then mkdir -p "$root$2"; else touch "$root$2"; fi
    mount --bind -o "$3" "$1" "$root$2"
}
share "$folder" /srv/test ro
share "$2" /srv/python ro
share "$3" /srv/libraries ro
for device in null zero random urandom; do share "/dev/$device" "/dev/$device" rw; done
mkdir -m 1777 "$root/dev/shm"
mount -t proc proc "$root/proc"
mount --bind -o ro "$root/proc/sys" "$root/proc/sys"
mount -t sysfs -o ro sysfs "$root/sys"
mount -t cgroup2 cgroup2 "$root/sys/fs/cgroup"

cd "$root"
pivot_root . .
umount -l .
cd /

# No unit of the machine's own is loaded, and no generator runs.
for target in sysinit basic shutdown; do
    printf '[Unit]\nDefaultDependencies=no\n' >"/etc/systemd/system/$target.target"
done
exec env -i container=spid-test SYSTEMD_UNIT_PATH=/etc/systemd/system SYSTEMD_GENERATOR_PATH=/nonexistent \
    setpriv --bounding-set -sys_time,-sys_module,-sys_boot,-sys_rawio,-mknod \
    /lib/systemd/systemd --system --unit=basic.target --log-target=null
