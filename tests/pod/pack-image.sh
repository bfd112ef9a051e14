#!/bin/bash
# Packs the files in ROOT as the image localhost/NAME, of one layer.
#
#   pack-image.sh ARCHIVE NAME:TAG ROOT CONFIG [PROGRAM...]
#
# CONFIG is the image's configuration, in JSON. The libraries that each PROGRAM needs are added.
set -euo pipefail

archive=$1 name=$2 root=$3 config=$4

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

if (($# > 4)); then
  { ldd "${@:5}" 2>/dev/null || true; } | grep -oP '\s\K/\S+' | xargs realpath --no-symlinks | sort -u |
    xargs cp --parents --dereference --no-clobber --target-directory "$root"
fi
[[ -d $root/tmp ]] || mkdir -m 1777 "$root/tmp"
chmod -R a+rX "$root"

tar -C "$root" -cf "$work/layer.tar" .
digest=$(openssl sha256 -r "$work/layer.tar" | cut -d' ' -f1)
cat >"$work/config.json" <<JSON
{"os": "linux", "architecture": "$(dpkg --print-architecture)", "config": $config,
 "rootfs": {"type": "layers", "diff_ids": ["sha256:$digest"]}}
JSON
echo "[{\"Config\": \"config.json\", \"RepoTags\": [\"localhost/$name\"], \"Layers\": [\"layer.tar\"]}]" \
  >"$work/manifest.json"
tar -C "$work" -cf "$archive.part" manifest.json config.json layer.tar
mv "$archive.part" "$archive"
