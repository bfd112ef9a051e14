#!/bin/bash
# Makes the archives sandbox.tar and app.tar in FOLDER.
#
#   app-images.sh FOLDER BUSYBOX KUBECTL APP
set -euo pipefail

folder=$1 busybox=$2 kubectl=$3 app=$4
pack=$(dirname "$0")/pack-image.sh

root=$(mktemp -d)
trap 'rm -rf "$root"' EXIT

mkdir "$root/bin"
cp "$busybox" "$root/bin/busybox"
"$busybox" --list | grep -vx busybox | xargs -I{} ln -s busybox "$root/bin/{}"
"$pack" "$folder/sandbox.tar" sandbox:test "$root" '{"Env": ["PATH=/bin"], "Cmd": ["sleep", "2147483647"]}'

cp "$kubectl" "$root/bin/kubectl"
strip -o "$root/bin/app" "$app"
"$pack" "$folder/app.tar" app:test "$root" '{"Env": ["PATH=/bin"], "Cmd": ["sh"]}' "$app" "$kubectl"
