#!/bin/bash
# Runs boot.sh in namespaces of its own, until standard input closes.
#
#   contain.sh FOLDER
#
# The node changes nothing on this machine but FOLDER and one temporary cgroup.
set -euo pipefail

folder=$1
here=$(dirname "$(realpath "$0")")
hierarchy=$(findmnt --noheadings --first-only --types cgroup2 --output TARGET)
cgroup=$(mktemp -d "$hierarchy/nsmux-pod.XXXXXX")

finish() {
  echo 1 >"$cgroup/cgroup.kill"
  for _ in {1..100}; do
    find "$cgroup" -depth -type d -delete 2>/dev/null && break
    sleep 0.1
  done
  rm -rf "$folder"
}
trap finish EXIT

# Only a process outside can map more than one ID, and only an exec after that gains capabilities.
mkfifo "$folder/unshared" "$folder/mapped"
(
  echo "$BASHPID" >"$cgroup/cgroup.procs"
  # shellcheck disable=SC2016 # The inner shell expands these.
  exec unshare --user --net --mount --pid --cgroup --uts --ipc --fork \
    bash -c 'echo >"$1/unshared"; read -r _ <"$1/mapped"; exec "$2/boot.sh" "$1"' - "$folder" "$here"
) </dev/null &
node=$!
disown
read -r -t 60 _ <>"$folder/unshared"
echo "0 0 65536" >"/proc/$node/uid_map"
echo "0 0 65536" >"/proc/$node/gid_map"
echo "$node" >"$folder/pid"
echo >"$folder/mapped"

read -r _ || true
