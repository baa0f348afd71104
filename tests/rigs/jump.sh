#!/bin/bash
# hosts.sh jump.sh COMMAND...: sshd on each of the bridged hosts, behind a firewall. COMMAND reaches
# only port 22 of node1, and the others by `ssh -J node1`. No host can open a connection to it, or
# sees its folder $RIG_PRIVATE. The hosts reach each other freely.
source "$(dirname "$0")/common.sh"
prepare() { packages nftables openssh-client openssh-server; }
keeps_network=yes
enter "$@"
[[ ${RIG_HOSTS:-} ]] || fail "must run inside the hosts rig"

export RIG_PRIVATE=$RIG_DIR/private
mkdir "$RIG_PRIVATE"
ssh_keys "node*"
for ((n = 1; n <= RIG_HOSTS; n++)); do
    let_in=$([[ $n != 1 ]] || echo "ip saddr 10.77.0.254 tcp dport 22 accept;")
    on-host $n nft -f - <<<"table inet wall { chain in { type filter hook input priority 0;
        $let_in ip saddr 10.77.0.254 drop; }; }"
    daemon sshd$n on-host $n unshare --mount sh -c \
        'mount -t tmpfs rig "$RIG_PRIVATE" && exec /usr/sbin/sshd -f "$0" -D -e' \
        "$RIG_DIR/sshd_config"
done
nft -f - <<<"table inet wall { chain in { type filter hook input priority 0;
    iifname != lo ct state new drop; }; }"
for ((n = 2; n <= RIG_HOSTS; n++)); do wait_for "node$n's sshd" ssh -n -J node1 node$n true; done
run "$@"
