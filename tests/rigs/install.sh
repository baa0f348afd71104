#!/bin/bash
# Installs what every rig needs, so that no test has to wait for it.
set -euo pipefail
for rig in hosts sharedfs sshd jump slurm gridengine htcondor nfs mpi; do
    "$(dirname "$0")/$rig.sh" --install
done
