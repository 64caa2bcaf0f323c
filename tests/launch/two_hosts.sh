#!/usr/bin/env bash
# Runs mpirun with these arguments on two hosts, alpha and beta, which are network namespaces with
# one link between them and none to anything else. A file named "cut" in the current folder cuts it.
# Start it with `unshare --map-root-user --net --uts`, which makes alpha.
set -euo pipefail

unshare --net --uts sleep infinity &
beta=$!
trap 'jobs -p | xargs -r kill' EXIT
while [[ $(readlink /proc/$beta/ns/uts) == "$(readlink /proc/$$/ns/uts)" ]]; do sleep 0.01; done
on_beta="nsenter --target $beta --net --uts"

set_up() {
  echo "hostname $1 && ip link set lo up && ip address add $2/24 dev $1 && ip link set $1 up"
}
ip link add alpha type veth peer name beta netns $beta
sh -c "$(set_up alpha 10.77.0.1)"
$on_beta sh -c "$(set_up beta 10.77.0.2)"
(($# > 0)) || exit 0

printf '%s slots=2\n' 10.77.0.1 10.77.0.2 >hostfile
# It stands in for ssh, whose first argument is the host.
printf '#!/bin/sh\nshift\nexec %s sh -c "$*"\n' "$on_beta" >agent
chmod +x agent
{
  until [[ -e cut ]]; do sleep 0.05; done
  $on_beta ip link set beta down
} &
mpirun --hostfile hostfile --prtemca plm_ssh_agent "$PWD/agent" --bind-to none \
  --mca pml ob1 --mca btl self,sm,tcp --mca osc sm --mca coll ^ucc "$@"
