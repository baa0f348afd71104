#!/bin/bash
# htcondor.sh COMMAND...: an HTCondor pool of one node, node1. Needs x86-64.
# HTCondor refuses root's jobs, so the pool and COMMAND run as "rig", who can write to $HOME.
#   RIG_CPUS=16          the CPUs that HTCondor believes the node has
#   RIG_SLOT_CPUS=1      a job's slot has a multiple of so many CPUs
#   RIG_KILL_WAIT=5      seconds between SIGTERM and SIGKILL
#   RIG_PYTHON=python3   an interpreter that rig can use, like this checkout, wherever it lies
source "$(dirname "$0")/common.sh"
condor=/var/cache/swimpool-rigs/htcondor

# Debian 12 lacks HTCondor. Debian 13's programs run anywhere once they point at their own libc.
extract_condor() {
    [[ ! -e $condor/ready ]] || return 0
    local program libraries=$condor/usr/lib/x86_64-linux-gnu
    rm -rf $condor
    mkdir -p $condor
    mmdebstrap --variant=extract --include=condor --quiet trixie $condor
    for program in $(find $condor/usr/{bin,sbin,libexec/condor} -type f -name 'condor_*'); do
        if patchelf --print-interpreter "$program" &>/dev/null; then
            patchelf --set-interpreter $libraries/ld-linux-x86-64.so.2 "$program"
            patchelf --set-rpath $libraries:$condor/usr/lib --force-rpath "$program"
        fi
    done
    mkdir $condor/commands # usr/bin has other programs too, which must stay off the PATH
    ln -s -t $condor/commands $condor/usr/{bin,sbin}/condor_*
    touch $condor/ready
}
prepare() {
    [[ ! -e $condor/ready ]] || return 0
    packages mmdebstrap patchelf
    exclusively extract_condor
}
enter "$@"
single_node

home=$RIG_DIR/home
{ cat /etc/passwd && echo "rig:x:4242:4242::$home:/bin/bash"; } | overlay /etc/passwd
{ cat /etc/group && echo "rig:x:4242:"; } | overlay /etc/group
install -d -o rig -g rig "$RIG_DIR"/{.,home,execute,lock,spool}
as_rig=(setpriv --reuid rig --regid rig --clear-groups env HOME="$home" USER=rig LOGNAME=rig)

# Lets rig reach these folders at their usual paths. A closed folder above one, such as /root, is
# covered with an empty one, into which only what is wanted is mounted. The mounts are private to
# this namespace, and no file's permissions change.
expose() {
    local path above fd
    local -A handles
    for path; do exec {fd}<"$path" && handles[$path]=$fd; done
    for path in $(printf '%s\n' "$@" | sort); do
        ! "${as_rig[@]}" test -e "$path" || continue
        above=${path%/*}
        until "${as_rig[@]}" test -e "${above:-/}"; do above=${above%/*}; done
        "${as_rig[@]}" test -x "$above" || mount -t tmpfs -o mode=755 rig "$above"
        (umask 022 && mkdir -p "${path%/*}")
        fd=${handles[$path]}
        if [[ -d /proc/self/fd/$fd ]]; then mkdir "$path"; else touch "$path"; fi
        mount --no-canonicalize --rbind "/proc/self/fd/$fd" "$path"
    done
    for fd in "${handles[@]}"; do exec {fd}<&-; done
}
python_folders='
import os, sys
for path in sys.prefix, sys.base_prefix, os.path.dirname(sys._base_executable):
    print(os.path.abspath(path), os.path.realpath(path), sep="\n")'
(
    IFS=$'\n'
    # The checkout's entries, because the checkout itself may be the closed folder.
    expose $({ "${RIG_PYTHON:-python3}" -c "$python_folders" && ls -d "${rigs%/*/*}"/*; } | sort -u)
)
if "${as_rig[@]}" test -x "$PWD"; then cd "$PWD"; else cd "$home"; fi

export CONDOR_CONFIG=$RIG_DIR/condor_config
PATH=$condor/commands:$PATH
cat >"$CONDOR_CONFIG" <<END
DAEMON_LIST = MASTER COLLECTOR NEGOTIATOR SCHEDD STARTD
CONDOR_HOST = node1
NETWORK_INTERFACE = 10.77.0.1
NUM_CPUS = ${RIG_CPUS:-16}
MODIFY_REQUEST_EXPR_REQUESTCPUS = quantize(RequestCpus, {${RIG_SLOT_CPUS:-1}})
MEMORY = 65536
MachineMaxVacateTime = ${RIG_KILL_WAIT:-5}

RELEASE_DIR = $condor/usr
LIBEXEC = $condor/usr/libexec/condor
LOCAL_DIR = $RIG_DIR
LOCK = $RIG_DIR/lock
LOG = $RIG_DIR
MASTER_LOG = $RIG_DIR/master.log

SEC_DEFAULT_AUTHENTICATION_METHODS = FS
ALLOW_READ = *
ALLOW_WRITE = rig@*, condor@*
ALLOW_ADMINISTRATOR = \$(ALLOW_WRITE)
ALLOW_DAEMON = \$(ALLOW_WRITE)
ALLOW_NEGOTIATOR = \$(ALLOW_WRITE)

# By default a job waits up to a minute for its match.
NEGOTIATOR_INTERVAL = 1
NEGOTIATOR_MIN_INTERVAL = 1
NEGOTIATOR_CYCLE_DELAY = 1
SCHEDD_MIN_INTERVAL = 1
UPDATE_INTERVAL = 2

# All that would probe or change the machine is off.
ENABLE_KERNEL_TUNING = false
ENABLE_URL_TRANSFERS = false
RUNBENCHMARKS = false
MAIL = /bin/true
BASE_CGROUP =
MOUNT_UNDER_SCRATCH =
STARTD_DETECT_GPUS =
DOCKER =
JAVA =
SINGULARITY =
END

advertised() { [[ $("${as_rig[@]}" condor_status "$1" -autoformat Name) ]]; }
daemon condor "${as_rig[@]}" condor_master -f
wait_for "a slot" advertised -startd
wait_for "the queue" advertised -schedd
run "${as_rig[@]}" "$@"
