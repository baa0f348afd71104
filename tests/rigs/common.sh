# What every rig has in common. A rig sources this file, defines `prepare` to install what it
# needs, and calls `enter "$@"`. Its lines after that run as pid 1 of private namespaces, with a
# scratch folder in $RIG_DIR, and end with the user's command.
set -euo pipefail

rigs=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
rig=$(basename "$0" .sh)
PATH=$PATH:/usr/sbin:/sbin
PATIENCE_S=300

fail() {
    echo "$rig rig: $*" >&2
    exit 125
}

# Runs a function while no other rig is installing anything.
exclusively() (
    flock -n 9 || { echo "$rig rig: waiting for another rig's installation" >&2 && flock 9; }
    "$@" 9>&- </dev/null >&2
) 9>/run/lock/swimpool-rigs

installed() {
    local states
    states=$(dpkg-query --show --showformat '${db:Status-Status}\n' "$@" 2>/dev/null) &&
        ! grep -qvx installed <<<"$states"
}

apt_install() (
    ! installed "$@" || exit 0
    # The packages' own services must stay off: each rig starts private ones.
    policy=/usr/sbin/policy-rc.d
    if [[ ! -e $policy ]]; then
        trap 'rm $policy' EXIT
        install -m 755 <(printf '%s\n' '#!/bin/sh' 'exit 101') $policy
    fi
    export DEBIAN_FRONTEND=noninteractive
    apt-get -qq update
    apt-get -qq -o DPkg::Lock::Timeout=600 install --no-install-recommends "$@"
)

packages() {
    installed "$@" || exclusively apt_install "$@"
}

enter() {
    if [[ $$ == 1 && ${RIG_ENTERING:-} == "$rig" ]]; then
        unset RIG_ENTERING
        export RIG_INSIDE=${RIG_INSIDE:+$RIG_INSIDE }$rig
        ip link set lo up
        return
    fi
    (($#)) || fail "usage: $0 COMMAND... (or --install)"
    ((EUID == 0)) || fail "needs root, to install packages and to make namespaces"
    command -v apt-get >/dev/null || fail "needs Debian, whose packages it installs"
    packages iproute2
    prepare
    [[ $1 != --install ]] || exit 0
    # A rig that this one wraps will have no network to install from.
    if [[ -f $1 && $(realpath "$1") == "$rigs"/*.sh ]]; then "$1" --install; fi

    RIG_DIR=$(mktemp -d "/tmp/rig-$rig.XXXXXX")
    export RIG_DIR
    chmod a+rx "$RIG_DIR"
    trap 'if [[ ${RIG_KEEP:-} ]]; then echo "kept $RIG_DIR" >&2; else rm -rf "$RIG_DIR"; fi' EXIT
    local spaces=(--pid --mount-proc)
    [[ ${keeps_network:-} && ${RIG_INSIDE:-} ]] || spaces+=(--net --uts --ipc)
    RIG_ENTERING=$rig unshare "${spaces[@]}" --kill-child \
        env --default-signal bash "$0" "$@" <&0 &
    supervise $!
}

# The death of a namespace's pid 1 takes every other process in it along.
supervise() {
    local status=0
    trap "kill -KILL \$(</proc/$1/task/$1/children) || true; wait $1 || true; exit 143" HUP INT TERM
    wait "$1" || status=$?
    exit $status
}

# daemon LOG COMMAND...: without `env`, it and its jobs would ignore SIGINT, as all that bash
# starts in the background does.
daemon() {
    env --default-signal "${@:2}" </dev/null &>"$RIG_DIR/$1.log" &
}

# wait_for WHAT CHECK...
wait_for() {
    local deadline=$((SECONDS + PATIENCE_S))
    while ! "${@:2}" &>"$RIG_DIR/check.log"; do
        if ((SECONDS > deadline)); then
            tail -v -n 25 "$RIG_DIR"/*.log >&2
            fail "waited $PATIENCE_S s for $1"
        fi
        sleep 0.1
    done
}

listening() {
    [[ $(ss -Hltn "sport = :$1") ]]
}

# link_is_up NAME [OPTION OF ip]...
link_is_up() {
    [[ $(ip "${@:2}" link show "$1") == *"state UP"* ]]
}

# Shows standard input in place of a file, to this rig alone.
overlay() {
    local copy
    copy=$(mktemp "$RIG_DIR/${1##*/}.XXX")
    cat >"$copy"
    chmod 644 "$copy"
    mount --bind "$copy" "$1"
}

# name_hosts OWN_NAME "ADDRESS NAME"...: no other name resolves, and no look-up waits for DNS.
name_hosts() {
    hostname "$1"
    printf '%s\n' "127.0.0.1 localhost" "${@:2}" | overlay /etc/hosts
    printf '%s: files\n' hosts passwd shadow group protocols services | overlay /etc/nsswitch.conf
}

# Schedulers refuse a host that has only loopback. The cable's other end is plugged into nothing.
single_node() {
    ip link add eth0 up type veth peer name unplugged
    ip link set unplugged up
    ip address add 10.77.0.1/24 dev eth0
    name_hosts node1 "10.77.0.1 node1"
    wait_for eth0 link_is_up eth0
}

# ssh_keys HOSTS: fresh keys, and settings with which ssh logs in there without a prompt.
ssh_keys() {
    mkdir -p /run/sshd
    for key in server client; do ssh-keygen -q -t ed25519 -C rig -N "" -f "$RIG_DIR/$key"; done
    echo "$1 $(<"$RIG_DIR/server.pub")" >"$RIG_DIR/known_hosts"
    unset SSH_AUTH_SOCK
    export RIG_SSH_CONFIG=$RIG_DIR/ssh_config
    tee "$RIG_SSH_CONFIG" <<END | overlay /etc/ssh/ssh_config
BatchMode yes
IdentitiesOnly yes
IdentityFile $RIG_DIR/client
StrictHostKeyChecking yes
UserKnownHostsFile $RIG_DIR/known_hosts
# The default exchange is several times slower.
KexAlgorithms curve25519-sha256
END
    cat >"$RIG_DIR/sshd_config" <<END
PidFile none
HostKey $RIG_DIR/server
AuthenticationMethods publickey
AuthorizedKeysFile $RIG_DIR/client.pub
# Otherwise sshd distrusts any key below /tmp.
StrictModes no
MaxStartups 100
Subsystem sftp internal-sftp
END
}

# Not by exec: pid 1 has to stay, to reap orphans, and signals do not reach it as they do others.
run() {
    "$@" && exit
    exit
}
