#!/bin/bash
# sshd.sh COMMAND...: `ssh node1` to `ssh node4` log in without a prompt. All four are this
# machine, at 127.0.1.1 to 127.0.1.4. The keys are made afresh, and ~/.ssh is not touched.
# $RIG_SSH_CONFIG is the file of client settings.
source "$(dirname "$0")/common.sh"
prepare() { packages openssh-client openssh-server; }
enter "$@"

name_hosts node1 "127.0.1.1 node1" "127.0.1.2 node2" "127.0.1.3 node3" "127.0.1.4 node4"
mount -t tmpfs -o mode=755 rig /run
ssh_keys node1,node2,node3,node4
printf 'ListenAddress %s\n' 127.0.1.{1..4} >>"$RIG_DIR/sshd_config"
daemon sshd /usr/sbin/sshd -f "$RIG_DIR/sshd_config" -D -e
wait_for "a login" ssh -F "$RIG_SSH_CONFIG" -n node4 true
run "$@"
