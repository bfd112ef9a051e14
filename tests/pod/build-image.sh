#!/bin/bash
# Builds the image for this machine's processor, as a release does, into ARCHIVE.
#
#   build-image.sh ARCHIVE
set -euo pipefail

release=$(dirname "$0")/../../release
architecture=$(dpkg --print-architecture)

# Cargo sets these for a test. A build script that saw them change would make it compile everything again.
unset "${!CARGO_PKG_@}" "${!CARGO_MANIFEST_@}" OUT_DIR
# As in .ci/run, so that one compilation serves both.
NSMUX_IMAGE_REPOSITORY=localhost/nsmux "$release/compile" "linux-$architecture"
"$release/image" "$1" localhost/nsmux:test "linux/$architecture"
