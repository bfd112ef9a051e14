# shellcheck shell=bash disable=SC2034 # The scripts that source this file use its variables.
# What the release scripts share: its name and address. Sourced from the root of the checkout.
#
#   GITHUB_REPOSITORY        OWNER/NAME, as a workflow sets it. It gives both addresses below.
#   NSMUX_IMAGE_REPOSITORY   Another place for the image, such as registry.example.com/tools/nsmux.

fail() {
  echo "$0: $*" >&2
  exit 1
}

# Files get this time, so that the same binaries always give the same archives.
commit_time() {
  git log -1 --format=%ct 2>/dev/null || date +%s
}

# Prints a tar archive of what is in a folder.
pack() (
  time=$(commit_time)
  cd "$1" || exit
  tar --create --sort=name --mtime="@$time" --owner=0 --group=0 --numeric-owner --mode=u=rwX,go=rX -- *
)

version=$(sed -n 's/^version = "\(.*\)"$/\1/p' Cargo.toml | head -n 1)
tag=v$version

# One folder for each platform, with the binary and its licences.
compiled=$PWD/target/compiled
dist=$PWD/target/dist

homepage=
downloads=file://$dist
image_repository=${NSMUX_IMAGE_REPOSITORY:-}
if [[ -n ${GITHUB_REPOSITORY:-} ]]; then
  [[ $GITHUB_REPOSITORY =~ ^[A-Za-z0-9_-]+/[A-Za-z0-9._-]+$ ]] ||
    fail "GITHUB_REPOSITORY must be OWNER/NAME, not $GITHUB_REPOSITORY"
  homepage=${GITHUB_SERVER_URL:-https://github.com}/$GITHUB_REPOSITORY
  downloads=$homepage/releases/download/$tag
  : "${image_repository:=ghcr.io/$(echo "$GITHUB_REPOSITORY" | tr '[:upper:]' '[:lower:]')}"
fi

# Empty if nobody has said where the image goes. Then the binary knows none.
image=${image_repository:+$image_repository:$version}
[[ -z $image || $image_repository =~ ^[a-z0-9.-]+(:[0-9]+)?(/[a-z0-9._-]+)+$ ]] ||
  fail "NSMUX_IMAGE_REPOSITORY must be REGISTRY/PATH, in lower case and without a tag, not $image_repository"

if [[ ${GITHUB_REF_TYPE:-} == tag && ${GITHUB_REF_NAME:-} != "$tag" ]]; then
  fail "the tag is ${GITHUB_REF_NAME:-}, but the version in Cargo.toml calls for $tag"
fi
