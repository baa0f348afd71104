#!/bin/bash
# sharedfs.sh COMMAND...: one folder, $RIG_SHARED/real, seen through $RIG_SHARED/1, $RIG_SHARED/2...
# Each of those is an sshfs mount with caches of its own, and so learns late what the others did.
#   RIG_MOUNTS=2   the number of mounts
#   RIG_STALE=3    seconds for which a listing, an attribute or an absence is remembered
source "$(dirname "$0")/common.sh"
prepare() { packages openssh-sftp-server sshfs; }
keeps_network=yes # of a rig around this one
enter "$@"

export RIG_SHARED=$RIG_DIR/shared RIG_MOUNTS=${RIG_MOUNTS:-2}
mkdir -p "$RIG_SHARED/real"
# In place of ssh, the file server itself is at the other end of sshfs's pipe.
install <(printf '%s\n' '#!/bin/sh' 'exec /usr/lib/openssh/sftp-server') "$RIG_DIR/serve"
options=allow_other,ssh_command=$RIG_DIR/serve,dcache_stat_timeout=0,dcache_link_timeout=0
for cache in dcache_dir entry attr negative; do options+=,${cache}_timeout=${RIG_STALE:-3}; done

for ((n = 1; n <= RIG_MOUNTS; n++)); do
    mkdir "$RIG_SHARED/$n"
    daemon "sshfs$n" sshfs -f -o "$options" "server:$RIG_SHARED/real" "$RIG_SHARED/$n"
    wait_for "mount $n" mountpoint "$RIG_SHARED/$n"
done
run "$@"
