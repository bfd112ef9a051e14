#!/bin/bash
# Makes the archives sandbox.tar and app.tar in FOLDER.
#
#   app-images.sh FOLDER BUSYBOX KUBECTL APP
set -euo pipefail

folder=$1 busybox=$2 kubectl=$3 app=$4

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# pack NAME COMMAND: the files in $work/root, as an image of one layer.
pack() {
  tar -C "$work/root" -cf "$work/layer.tar" .
  local digest
  digest=$(openssl sha256 -r "$work/layer.tar" | cut -d' ' -f1)
  cat >"$work/config.json" <<EOF
{"os": "linux", "architecture": "$(dpkg --print-architecture)",
 "config": {"Env": ["PATH=/bin"], "Cmd": $2},
 "rootfs": {"type": "layers", "diff_ids": ["sha256:$digest"]}}
EOF
  echo "[{\"Config\": \"config.json\", \"RepoTags\": [\"localhost/$1:test\"], \"Layers\": [\"layer.tar\"]}]" \
    >"$work/manifest.json"
  tar -C "$work" -cf "$folder/$1.tar" manifest.json config.json layer.tar
}

mkdir -p "$work/root/bin"
mkdir -m 1777 "$work/root/tmp"
cp "$busybox" "$work/root/bin/busybox"
for applet in $("$busybox" --list | grep -vx busybox); do
  ln -s busybox "$work/root/bin/$applet"
done
pack sandbox '["sleep", "2147483647"]'

cp "$kubectl" "$work/root/bin/kubectl"
strip -o "$work/root/bin/app" "$app"
{ ldd "$app" "$kubectl" 2>/dev/null || true; } | grep -oP '\s\K/\S+' | sort -u |
  xargs cp --parents --dereference --target-directory "$work/root"
pack app '["sh"]'
