#!/usr/bin/env bash
# cluster_checks.sh DDP_JOB CHECK...: the body of `./run cluster-check`, which gives it new namespaces.
# shellcheck disable=SC2329  # Functions are called by name.
set -euo pipefail
[[ $$ == 1 ]] || { echo "Run this by way of ./run cluster-check." >&2 && exit 2; }
job=$1
shift
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
export OMP_NUM_THREADS=1

fail() {
  echo "FAILED: $1" >&2
  tail -n 60 ./*.log >&2
  exit 1
}

# begin TITLE: each case has a folder, and its logs are there.
begin() {
  echo "$1"
  cd "$(mktemp -d "$work/case.XXXX")"
}

# expect LOG PATTERN...
expect() {
  local log=$1 pattern
  shift
  for pattern; do grep -Eq -- "$pattern" "$log" || fail "$log lacks '$pattern'"; done
}

# run LOG COMMAND...
run() { timeout --kill-after=5 90 "${@:2}" >"$1" 2>&1; }

# await COMMAND...: tries for 30 seconds.
await() {
  local _
  for _ in {1..150}; do
    "$@" >/dev/null 2>&1 && return
    sleep 0.2
  done
  fail "waited in vain for: $*"
}

# However its two ranks were started, a job must learn what it learns when it starts them itself.
expect_two_ranks_trained() {
  cat "$@" >all.txt
  expect all.txt 'rank 0 of 2 .* finished at step 8' 'rank 1 of 2 .* finished at step 8'
  grep -Fq -- "$reference" all.txt || fail "expected '$reference'"
}

make_hosts() {
  hostname head
  mount -t tmpfs tmpfs /run
  printf '127.0.0.1 localhost head\n10.0.0.1 first\n10.0.0.2 second\n' >"$work/hosts"
  mount --bind "$work/hosts" /etc/hosts
  ip link set lo up
  # SLURM and Open MPI resolve no names on a host that has only loopback.
  ip link add spare type veth peer name spare-end
  ip address add 10.0.1.1/24 dev spare
  ip link set spare up
  ip link set spare-end up

  ip netns add first
  ip netns add second
  ip link add cable netns first type veth peer name cable netns second
  ip -n first address add 10.0.0.1/24 dev cable
  ip -n second address add 10.0.0.2/24 dev cable
  for host in first second; do
    ip -n "$host" link set lo up
    ip -n "$host" link set cable up
  done
}

# on_both_hosts FUNCTION: calls it with each host's name and node rank, and keeps the exit codes in $codes.
on_both_hosts() {
  local pids=() pid
  "$1" first 0 &
  pids+=($!)
  "$1" second 1 &
  pids+=($!)
  "${2:-true}"
  codes=
  for pid in "${pids[@]}"; do wait "$pid" && codes+="0 " || codes+="$? "; done
}

check_torchrun() {
  begin "torchrun, with a rank that dies and a restart from the last checkpoint"
  run job.log "$TORCHRUN" --standalone --nproc-per-node 2 --max-restarts 1 --no-python "$job" die-once ||
    fail "torchrun exited with code $?"
  expect job.log 'Rank 1 is lost' '2 ranks from torchelastic' 'last\.ckpt'
  expect_two_ranks_trained job.log

  begin "torchrun on two hosts"
  node() {
    run "$1.log" ip netns exec "$1" "$TORCHRUN" --nnodes 2 --node-rank "$2" --master-addr first \
      --nproc-per-node 1 --no-python "$job" none
  }
  on_both_hosts node
  [[ $codes == "0 0 " ]] || fail "the exit codes are $codes"
  expect_two_ranks_trained first.log second.log
}

check_mpirun() {
  begin "mpirun, two jobs at once"
  local mpirun=(mpirun --allow-run-as-root --oversubscribe -np 2) other
  mkdir one other
  run other.log "${mpirun[@]}" "$job" none --default_root_dir other &
  other=$!
  run job.log "${mpirun[@]}" "$job" none --default_root_dir one || fail "mpirun exited with code $?"
  wait "$other" || fail "the other mpirun exited with code $?"
  expect job.log '2 ranks from mpi'
  expect_two_ranks_trained job.log
  expect_two_ranks_trained other.log
}

check_hosts() {
  local flags=()
  node() {
    MASTER_ADDR=first NODE_RANK=$2 run "$1.log" ip netns exec "$1" "$job" none --num_nodes 2 "${flags[@]}"
  }
  begin "two hosts"
  on_both_hosts node
  [[ $codes == "0 0 " ]] || fail "the exit codes are $codes"
  expect_two_ranks_trained first.log second.log

  begin "two hosts, of which the first calls itself localhost"
  pod() {
    local main=first rank
    [[ $2 != 0 ]] || main=localhost
    for rank in $((2 * $2)) $((2 * $2 + 1)); do
      MASTER_ADDR=$main WORLD_SIZE=4 RANK=$rank run "$rank.log" ip netns exec "$1" "$job" none &
    done
    wait
  }
  on_both_hosts pod
  expect 1.log 'rank 1 of 4 \(local 1, node 0, cpu\) finished'
  expect 3.log 'rank 3 of 4 \(local 1, node 1, cpu\) finished'

  begin "two containers on one host, which cannot share memory"
  container() {
    MASTER_ADDR=localhost WORLD_SIZE=2 RANK=$2 run "$1.log" unshare --pid --fork --mount-proc "$job" none
  }
  on_both_hosts container
  [[ $codes == "0 0 " ]] || fail "the exit codes are $codes"
  expect_two_ranks_trained first.log second.log

  begin "two hosts of two ranks each, whose link is cut"
  flags=(--num_processes 2 --max_steps 100000000 --distributed_timeout 10)
  cut_link() {
    await grep -q 'rank 3 is training' second.log
    ip -n second link set cable down
  }
  on_both_hosts node cut_link
  ip -n second link set cable up
  [[ $codes == "1 1 " ]] || fail "the exit codes are $codes"
  expect first.log 'Rank [23] is lost: its host no longer answers|in vain for ranks 2, 3\.'
  expect second.log 'Rank 0 is lost: its host no longer answers|in vain for rank 0\.'
}

start_slurm() {
  export SLURM_CONF=$work/slurm.conf
  # Nothing outside this network namespace can reach the daemons, so they need no authentication.
  cat >"$SLURM_CONF" <<END
ClusterName=check
SlurmctldHost=head(127.0.0.1)
AuthType=auth/none
CredType=cred/none
SlurmUser=root
StateSaveLocation=$work
SlurmdSpoolDir=$work/spool
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SlurmdParameters=config_overrides
NodeName=head NodeAddr=127.0.0.1 CPUs=4
PartitionName=all Nodes=head Default=YES
END
  echo CgroupPlugin=cgroup/v1 >"$work/cgroup.conf"
  slurmctld -D >slurmctld.log 2>&1 &
  slurmd -D >slurmd.log 2>&1 &
  node_is_idle() { [[ $(sinfo --noheader --format=%t) == idle ]]; }
  await node_is_idle
}

check_slurm() {
  begin "srun"
  start_slurm
  run job.log srun --ntasks 2 "$job" none || fail "srun exited with code $?"
  expect job.log '2 ranks from slurm'
  expect_two_ranks_trained job.log

  begin "srun with one task, and two processes asked for"
  ! run job.log srun --ntasks 1 "$job" none --num_processes 2 || fail "the job did not fail"
  expect job.log 'srun started 1 task, but the options ask for 2'

  begin "salloc without srun"
  run job.log salloc --ntasks 2 "$job" none --num_processes 2 || fail "salloc exited with code $?"
  expect_two_ranks_trained job.log

  begin "sbatch, requeued on SIGUSR1"
  local id
  id=$(sbatch --parsable --requeue --ntasks 2 --output job.log --wrap "srun ${job@Q} none --max_steps 100000000")
  await grep -q 'rank 1 is training' job.log
  scancel --signal USR1 "$id"
  was_requeued() { scontrol show job "$id" | grep -q 'Restarts=1'; }
  await was_requeued
  scancel "$id"
  expect job.log 'Stopped by SIGUSR1'
  [[ -f levin_logs/version_0/checkpoints/last.ckpt ]] || fail "there is no checkpoint to resume from"
}

make_hosts
begin "no launcher"
run job.log "$job" none --num_processes 2 || fail "the job exited with code $?"
reference=$(grep 'validation loss' job.log)
for check; do "check_$check"; done
echo "Passed: $*"
