#!/bin/bash
# Installs what `cargo test --test pod` needs, on Debian or Ubuntu, as root.
#
# The container runtime is only unpacked, into the per-user cache, so that no service starts.
set -euo pipefail

runtime=${XDG_CACHE_HOME:-$HOME/.cache}/nsmux/runtime
installed=(buildah dnsmasq-base iproute2 jq libc6-dev libseccomp2 make openssl unzip util-linux)
unpacked=(busybox-static containerd containernetworking-plugins runc)

status=$(dpkg-query -W -f '${db:Status-Status}\n' "${installed[@]}" 2>&1 | sort -u || true)
if [[ $status == installed && -d $runtime ]]; then
  exit
fi

apt-get update -qq
DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "${installed[@]}" >/dev/null

mkdir -p "$(dirname "$runtime")"
staging=$(mktemp -d "$runtime.XXXXXX")
trap 'rm -rf "$staging"' EXIT
cd "$staging"
apt-get download -qq -o APT::Sandbox::User=root "${unpacked[@]}"
for package in *.deb; do
  dpkg-deb -x "$package" root
done
rm -rf "$runtime"
mv root "$runtime"
