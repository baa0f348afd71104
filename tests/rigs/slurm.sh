#!/bin/bash
# slurm.sh COMMAND...: a Slurm cluster of one node, node1.
#   RIG_CPUS=16       the CPUs that Slurm believes the node has
#   RIG_GPUS=0        its GPUs, which are only names
#   RIG_KILL_WAIT=5   seconds between SIGTERM and SIGKILL
source "$(dirname "$0")/common.sh"
prepare() { packages munge slurm-client slurmctld slurmd; }
enter "$@"
single_node

munge=$RIG_DIR/munge
install -m 600 <(head -c 128 /dev/urandom) "$munge.key"
daemon munged munged --foreground --key-file="$munge.key" --socket="$munge.socket" \
    --seed-file="$munge.seed" --pid-file="$munge.pid"

export SLURM_CONF=$RIG_DIR/slurm.conf
mkdir "$RIG_DIR"/{controller,node}
cat >"$SLURM_CONF" <<END
ClusterName=rig
NodeName=node1 CPUs=${RIG_CPUS:-16} RealMemory=4096 Gres=gpu:${RIG_GPUS:-0}
GresTypes=gpu
PartitionName=main Nodes=ALL Default=YES State=UP MaxTime=INFINITE
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
KillWait=${RIG_KILL_WAIT:-5}

SlurmUser=root
SlurmctldHost=node1
SlurmctldPidFile=$RIG_DIR/controller/pid
StateSaveLocation=$RIG_DIR/controller
SlurmdPidFile=$RIG_DIR/node/pid
SlurmdSpoolDir=$RIG_DIR/node
AuthType=auth/munge
AuthInfo=socket=$munge.socket

# The hardware has fewer CPUs than the node claims.
SlurmdParameters=config_overrides
ReturnToService=2
SchedulerParameters=sched_interval=1,batch_sched_delay=0
# The machine's cgroups are left alone, so Slurm does not see a job's orphans.
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
END
for ((n = 0; n < ${RIG_GPUS:-0}; n++)); do
    ln -s /dev/null "$RIG_DIR/gpu$n"
    echo "Name=gpu File=$RIG_DIR/gpu$n"
done >"$RIG_DIR/gres.conf"
# Without this, slurmd looks for cgroups even though it uses none.
echo "CgroupPlugin=cgroup/v1" >"$RIG_DIR/cgroup.conf"

node_is_idle() { [[ $(sinfo --noheader --format %T) == idle ]]; }
wait_for munged munge --socket="$munge.socket" --no-input
daemon slurmctld slurmctld -D
wait_for slurmctld listening 6817
daemon slurmd slurmd -D
wait_for "the node to be idle" node_is_idle
run "$@"
