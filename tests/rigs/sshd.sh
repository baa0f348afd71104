#!/bin/bash
# sshd.sh COMMAND...: `ssh node1` to `ssh node4` log in without a prompt. All four are this
# machine, at 127.0.1.1 to 127.0.1.4. The keys are made afresh, and ~/.ssh is not touched.
# $RIG_SSH_CONFIG is the file of client settings.
source "$(dirname "$0")/common.sh"
prepare() { packages openssh-client openssh-server; }
enter "$@"

name_hosts node1 "127.0.1.1 node1" "127.0.1.2 node2" "127.0.1.3 node3" "127.0.1.4 node4"
mount -t tmpfs -o mode=755 rig /run
mkdir /run/sshd
for key in server client; do ssh-keygen -q -t ed25519 -C rig -N "" -f "$RIG_DIR/$key"; done
echo "node1,node2,node3,node4 $(<"$RIG_DIR/server.pub")" >"$RIG_DIR/known_hosts"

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
$(printf 'ListenAddress %s\n' 127.0.1.{1..4})
PidFile none
HostKey $RIG_DIR/server
AuthenticationMethods publickey
AuthorizedKeysFile $RIG_DIR/client.pub
# Otherwise sshd distrusts any key below /tmp.
StrictModes no
MaxStartups 100
Subsystem sftp internal-sftp
END
daemon sshd /usr/sbin/sshd -f "$RIG_DIR/sshd_config" -D -e
wait_for "a login" ssh -F "$RIG_SSH_CONFIG" -n node4 true
run "$@"
