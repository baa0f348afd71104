#!/bin/bash
# nfs.sh COMMAND...: the export $RIG_SHARED/real and its NFS mounts $RIG_SHARED/1, $RIG_SHARED/2...,
# each with caches of its own. Needs x86-64, but no NFS in this kernel: everything runs under
# User-Mode Linux. There COMMAND has this machine's files (but not /run), one slow CPU, loopback
# alone and no standard input.
#   RIG_MOUNTS=2             the number of mounts
#   RIG_NFS_OPTIONS=vers=3   their options, such as vers=4.2,actimeo=3
source "$(dirname "$0")/common.sh"
prepare() { packages e2fsprogs kmod nfs-kernel-server user-mode-linux; }
enter "$@"

export RIG_SHARED=/run/shared RIG_MOUNTS=${RIG_MOUNTS:-2} RIG_NFS_OPTIONS=${RIG_NFS_OPTIONS:-vers=3}

guest_boot() {
    mkdir -p /dev/{pts,shm}
    local entry
    for entry in proc:/proc sysfs:/sys devpts:/dev/pts tmpfs:{/dev/shm,/run,/var/lib/nfs}; do
        mount --no-mtab -t "${entry%:*}" rig "${entry#*:}"
    done
    ln -s /proc/self/fd /dev/fd
    hostname localhost
    ip link set lo up
    modprobe --dirname "$RIG_DIR" --all nfsd nfsv3 nfsv4
}

guest_serve() {
    mkdir -p "$RIG_SHARED/real" /run/rpcbind /var/lib/nfs/{v4recovery,sm,sm.bak}
    touch /var/lib/nfs/{rmtab,etab}
    mount /dev/ubda "$RIG_SHARED/real" # the host's own files cannot be exported
    mount -t nfsd rig /proc/fs/nfsd
    exportfs -i -o fsid=0,rw,async,no_subtree_check,no_root_squash "127.0.0.1:$RIG_SHARED/real"
    rpcbind
    rpc.statd --no-notify
    rpc.mountd
    rpc.nfsd --grace-time 10 4
    # No client has locks to reclaim, so the grace period can end now.
    tee /proc/fs/{nfsd/v4_end_grace,lockd/nlm_end_grace} <<<Y
}

guest_mount() {
    local n export=/
    [[ $RIG_NFS_OPTIONS != *vers=3* ]] || export=$RIG_SHARED/real
    for ((n = 1; n <= RIG_MOUNTS; n++)); do
        mkdir "$RIG_SHARED/$n"
        mount -t nfs -o "$RIG_NFS_OPTIONS,nosharecache,retry=0" "127.0.0.1:$export" "$RIG_SHARED/$n"
    done
}

guest_init() {
    trap 'sync; echo o >/proc/sysrq-trigger; sleep 60' EXIT # powers off
    guest_boot
    guest_serve
    guest_mount
    set +e
    "$@" </dev/null >>"$RIG_DIR/stdout" 2>>"$RIG_DIR/stderr"
    echo $? >"$RIG_DIR/status"
}

# The script holds the whole environment, so only root may read it.
install -m 700 /dev/null "$RIG_DIR/init"
cat >"$RIG_DIR/init" <<END
#!/bin/bash -e
$(export -p)
$(declare -f guest_{boot,serve,mount,init})
cd ${PWD@Q}
guest_init ${*@Q}
END
mkdir "$RIG_DIR/lib"
ln -s /usr/lib/uml/modules "$RIG_DIR/lib"
mkfs.ext4 -q "$RIG_DIR/disk" 2G >/dev/null
touch "$RIG_DIR"/std{out,err}

# The kernel gets a session of its own, because it signals its process group when it halts.
daemon kernel setsid linux.uml quiet mem=2G init="$RIG_DIR/init" rootfstype=hostfs rw \
    ubda="$RIG_DIR/disk" uml_dir="$RIG_DIR" con0=null,fd:1 con=null ssl=null
follow=(tail --bytes=+1 --follow --sleep-interval=0.1 --pid=$!)
"${follow[@]}" "$RIG_DIR/stdout" &
"${follow[@]}" "$RIG_DIR/stderr" >&2 &
wait
[[ -s $RIG_DIR/status ]] || fail "the guest kernel stopped early: $(tail -n 30 "$RIG_DIR/kernel.log")"
exit "$(<"$RIG_DIR/status")"
