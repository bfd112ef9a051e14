#!/bin/bash
# Builds the Dockerfile into an image archive, with no daemon and no registry.
#
#   build-image.sh CACHE ARCHIVE
#
# The build stage's base is a skeleton into which this machine's compilers are mounted. Cargo's
# output stays in CACHE, so a second build compiles only nsmux itself.
set -euo pipefail

cache=$1
archive=$2
repository=$(realpath "$(dirname "$0")/../..")

storage=$(mktemp -d)
trap 'rm -rf "$storage"' EXIT
mkdir -p "$cache"
buildah() {
  # Cache mounts live under TMPDIR.
  TMPDIR=$cache command buildah --root "$storage/root" --runroot "$storage/run" --storage-driver vfs "$@"
}

skeleton=$storage/skeleton
mkdir -p "$skeleton"/{cargo,etc/alternatives,toolchain,usr}
mkdir -m 1777 "$skeleton/tmp"
for folder in bin lib lib64 sbin; do
  ln -s "usr/$folder" "$skeleton/$folder"
done
builder=$(buildah from scratch)
buildah copy --quiet "$builder" "$skeleton" /
buildah config --env PATH=/toolchain/bin:/usr/bin --env CARGO_HOME=/cargo --env CARGO_NET_OFFLINE=true "$builder"
buildah commit --quiet "$builder" localhost/builder >/dev/null

cd "$repository"
cargo fetch --locked --quiet
buildah build --isolation chroot --pull-never \
  --build-arg BUILDER=localhost/builder \
  --volume /usr:/usr:ro \
  --volume /etc/alternatives:/etc/alternatives:ro \
  --volume "$(rustc --print sysroot):/toolchain:ro" \
  --volume "${CARGO_HOME:-$HOME/.cargo}:/cargo" \
  --tag localhost/nsmux:test .
rm -f "$archive"
buildah push --quiet localhost/nsmux:test "docker-archive:$archive:localhost/nsmux:test"
