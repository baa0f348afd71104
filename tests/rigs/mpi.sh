#!/bin/bash
# mpi.sh COMMAND...: `mpirun` on one node, node1. Inside another rig it has that rig's hosts.
#   RIG_MPI=openmpi   Open MPI 5, or with `mpich`, MPICH 5
source "$(dirname "$0")/common.sh"
cache=/var/cache/swimpool-rigs
kind=${RIG_MPI:-openmpi}
[[ $kind =~ ^(openmpi|mpich)$ ]] || fail "RIG_MPI must be openmpi or mpich"

# Debian 12 has version 4 of both.
from_conda_forge() {
    [[ ! -e $cache/$1/ready ]] || return 0
    command -v micromamba >/dev/null || fail "needs micromamba on the PATH, to install $1"
    rm -rf "${cache:?}/$1"
    micromamba create --quiet --yes --channel conda-forge --prefix "$cache/$1" "$1=5"
    touch "$cache/$1/ready"
}
prepare() {
    local each
    for each in openmpi mpich; do
        [[ -e $cache/$each/ready ]] || exclusively from_conda_forge $each
    done
}
keeps_network=1
enter "$@"
[[ $RIG_INSIDE != mpi ]] || single_node

PATH=$cache/$kind/bin:$PATH
# Rigs run as root, which Open MPI takes only with these.
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
# mpirun names its scratch files after its pid, which is the same in every rig.
export TMPDIR=$RIG_DIR
run "$@"
