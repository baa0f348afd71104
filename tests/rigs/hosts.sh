#!/bin/bash
# hosts.sh COMMAND...: hosts node1 (10.77.0.1), node2... on one bridge, with multicast.
# COMMAND runs on hub (10.77.0.254), which faults never touch, and has these on its PATH:
#   on-host N COMMAND...   become COMMAND on host N, keeping the pid
#   net-split N...         part these hosts from the rest
#   net-loss PERCENT       lose this share of the IPv4 packets between hosts
#   net-heal               end all splits and losses
#   RIG_HOSTS=3            the number of hosts, up to 253
source "$(dirname "$0")/common.sh"
prepare() { packages nftables; }
export RIG_HOSTS=${RIG_HOSTS:-3}
[[ $RIG_HOSTS =~ ^[1-9][0-9]*$ ]] && ((RIG_HOSTS < 254)) || fail "RIG_HOSTS must be 1 to 253"
enter "$@"

# plug_in DEVICE LAST_BYTE [OPTION OF ip]...
plug_in() {
    ip "${@:3}" address add "10.77.0.$2/24" dev "$1"
    ip "${@:3}" link set "$1" up
    ip "${@:3}" route add 224.0.0.0/4 dev "$1"
}

mount -t tmpfs -o mode=755 rig /run # where `ip netns` keeps its names
mkdir /run/utsns
ip link add br0 type bridge mcast_snooping 0
plug_in br0 254
names=("10.77.0.254 hub")
for ((n = 1; n <= RIG_HOSTS; n++)); do
    ip netns add "node$n"
    ip link add "port$n" master br0 up type veth peer name eth0 netns "node$n"
    ip -n "node$n" link set lo up
    plug_in eth0 $n -n "node$n"
    touch "/run/utsns/node$n"
    unshare --uts="/run/utsns/node$n" hostname "node$n"
    names+=("10.77.0.$n node$n")
done
name_hosts hub "${names[@]}"
for ((n = 1; n <= RIG_HOSTS; n++)); do wait_for "node$n's link" link_is_up eth0 -n "node$n"; done
wait_for "the bridge" link_is_up br0

# The bridge drops the packets, so that their sender gets no error, as on a real network.
nft "add table bridge rig; add chain bridge rig faults { type filter hook forward priority 0; }"

on-host() {
    exec nsenter --net="/run/netns/node$1" --uts="/run/utsns/node$1" -- "${@:2}"
}
net-split() {
    local IFS=,
    local ports="{ ${*/#/port} }" rule="add rule bridge rig faults"
    nft "$rule iifname $ports oifname != $ports drop; $rule oifname $ports iifname != $ports drop"
}
net-loss() {
    nft "add rule bridge rig faults ether type ip numgen random mod 100 offset 1 <= $1 drop"
}
net-heal() {
    nft "flush chain bridge rig faults"
}
mkdir "$RIG_DIR/bin"
for name in on-host net-split net-loss net-heal; do
    install <(echo '#!/bin/bash'; declare -f $name; echo "$name \"\$@\"") "$RIG_DIR/bin/$name"
done
PATH=$RIG_DIR/bin:$PATH
run "$@"
