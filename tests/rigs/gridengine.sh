#!/bin/bash
# gridengine.sh COMMAND...: a Grid Engine cell of one node, node1, with the queue all.q and DRMAA.
# A job script runs under /bin/sh, unless qsub gets -S or -b y.
#   RIG_CPUS=16    the queue's slots
#   RIG_NOTIFY=5   seconds between the warning of `qsub -notify` and what it warns of
source "$(dirname "$0")/common.sh"
decline_system_cell() {
    debconf-set-selections <<<"gridengine-common shared/gridengineconfig boolean false"
}
prepare() {
    installed gridengine-common || exclusively decline_system_cell
    packages gridengine-{client,drmaa1.0,exec,master}
}
enter "$@"
single_node

# with KEY=VALUE...: copies a listing of "KEY VALUE" lines, with these values changed.
with() {
    local -A changed
    local pair key value
    for pair; do changed[${pair%%=*}]=${pair#*=}; done
    while read -r key value; do
        [[ -z $key ]] || echo "$key ${changed[$key]:-$value}"
    done
}

cell=(SGE_ROOT="$RIG_DIR" SGE_CELL=default SGE_QMASTER_PORT=6444 SGE_EXECD_PORT=6445)
export "${cell[@]}"
tools=/usr/lib/gridengine defaults=/usr/share/gridengine common=$RIG_DIR/default/common
mkdir -p "$common" "$RIG_DIR"/{database,execd,qmaster/job_scripts}
ln -s -t "$RIG_DIR" /var/lib/gridengine/{util,utilbin,bin,lib}
hostname >"$common/act_qmaster"
with admin_user=none qmaster_spool_dir="$RIG_DIR/qmaster" spooling_params="$RIG_DIR/database" \
    <$defaults/default-bootstrap >"$common/bootstrap"
# The lowest ids are 0 so that root may submit.
with min_uid=0 min_gid=0 execd_spool_dir="$RIG_DIR/execd" load_report_time=00:00:02 \
    mailer=/bin/true <$defaults/default-configuration >"$RIG_DIR/global"

quietly() { "$@" &>"$RIG_DIR/setup.log" || fail "$*: $(<"$RIG_DIR/setup.log")"; }
quietly $tools/spoolinit berkeleydb libspoolb "$RIG_DIR/database" init
quietly $tools/spooldefaults configuration "$RIG_DIR/global"
quietly $tools/spooldefaults complexes $defaults/util/resources/centry
quietly $tools/spooldefaults usersets $defaults/util/resources/usersets
quietly $tools/spooldefaults managers root

daemon qmaster SGE_ND=1 sge_qmaster # SGE_ND: stay in the foreground
wait_for "qmaster's port" listening $SGE_QMASTER_PORT
wait_for qmaster qconf -ssconf
quietly qconf -as node1
qconf -ssconf | with job_load_adjustments=NONE schedule_interval=0:0:1 >"$RIG_DIR/scheduler"
quietly qconf -Msconf "$RIG_DIR/scheduler"
qconf -sq | with qname=all.q hostlist=node1 shell=/bin/sh load_thresholds=NONE pe_list=NONE \
    slots="${RIG_CPUS:-16}" notify="${RIG_NOTIFY:-5}" >"$RIG_DIR/queue"
quietly qconf -Aq "$RIG_DIR/queue"

# Whatever execd has in its environment, jobs have too, which would hide a missing `qsub -V`.
daemon execd --ignore-environment "${cell[@]}" PATH=/usr/bin:/usr/sbin SGE_ND=1 sge_execd
has_free_slots() { qstat -g c | awk '$1 == "all.q" && $5 > 0 { free = 1 } END { exit !free }'; }
wait_for "free slots" has_free_slots

export DRMAA_LIBRARY_PATH=/usr/lib/gridengine-drmaa/lib/libdrmaa.so.1.0
# The library needs jemalloc, whose thread-local data does not fit into a running Python otherwise.
export GLIBC_TUNABLES=glibc.rtld.optional_static_tls=16384${GLIBC_TUNABLES:+:$GLIBC_TUNABLES}
run "$@"
