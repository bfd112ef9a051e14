#!/bin/bash
# The first process of a one-node cluster: control plane, containerd and kubelet.
#
#   boot.sh FOLDER
#
# FOLDER has the images to import, and gets the logs, the kubeconfigs and at last the file `ready`.
# ASSETS is the folder of Kubernetes' programs, and RUNTIME the one that install.sh unpacked.
#
# The node's address, 192.0.2.1, exists only in its own network. It is also the first address of
# the service range, so pods reach the API server where they expect it, with no kube-proxy. The
# API server calls webhooks at their pods' addresses.
set -euo pipefail

folder=$1
here=$(dirname "$(realpath "$0")")
export PATH=$ASSETS:$RUNTIME/usr/bin:$RUNTIME/usr/sbin:$PATH
export NO_PROXY='*' no_proxy='*'

mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t cgroup2 cgroup2 /sys/fs/cgroup
mount -t tmpfs tmpfs /run
mkdir -p "$folder"/{lib,log} /run/node/{cni,folder,plugins}
mount --bind "$folder/lib" /var/lib
mount --bind "$folder/log" /var/log
mount --bind "$folder" /run/node/folder
mount --bind "$RUNTIME/usr/lib/cni" /run/node/plugins
cp "$here/cni.conflist" /run/node/cni/
# Of the kernel's settings, only those of our own network stay writable.
mount --bind /proc/sys /proc/sys
mount --bind /proc/sys/net /proc/sys/net
mount -o remount,bind,ro /proc/sys
mount --make-rshared /

ip link set lo up
ip address add 192.0.2.1/32 dev lo

cd /run/node/folder
openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=ca \
  -keyout ca.key -out ca.crt 2>/dev/null
openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=kube-apiserver \
  -CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE \
  -addext subjectAltName=IP:192.0.2.1,DNS:api.dns.test,DNS:api.hosts.test \
  -keyout server.key -out server.crt 2>/dev/null
# The API server presents this to the servers behind APIServices.
openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=front-proxy \
  -CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE -keyout front.key -out front.crt 2>/dev/null
openssl ecparam -name prime256v1 -genkey -noout -out accounts.key

for entry in admin:system:masters deployer:deployers; do
  user=${entry%%:*}
  token=$(openssl rand -hex 16)
  echo "$token,$user,$user,${entry#*:}" >>tokens.csv
  cat >"$user.kubeconfig" <<EOF
apiVersion: v1
kind: Config
clusters: [{name: node, cluster: {server: "https://192.0.2.1", certificate-authority: ca.crt}}]
users: [{name: $user, user: {token: "$token"}}]
contexts: [{name: node, context: {cluster: node, user: $user}}]
current-context: node
EOF
done
export KUBECONFIG=$PWD/admin.kubeconfig

start() {
  "$@" >"/var/log/$1.log" 2>&1 &
}
await() {
  until "$@" >/dev/null 2>&1; do sleep 0.5; done
}

start dnsmasq --no-daemon --conf-file=/dev/null --no-resolv --no-hosts --local=/#/ \
  --host-record=api.dns.test,192.0.2.1
start containerd --config "$here/containerd.toml"
start etcd --data-dir /var/lib/etcd --unsafe-no-fsync
start kube-apiserver --etcd-servers=http://127.0.0.1:2379 \
  --bind-address=192.0.2.1 --advertise-address=192.0.2.1 --secure-port=443 \
  --service-cluster-ip-range=192.0.2.0/24 --endpoint-reconciler-type=none \
  --tls-cert-file=server.crt --tls-private-key-file=server.key \
  --token-auth-file=tokens.csv --authorization-mode=RBAC \
  --service-account-issuer=https://192.0.2.1 \
  --service-account-key-file=accounts.key --service-account-signing-key-file=accounts.key \
  --requestheader-client-ca-file=ca.crt --requestheader-allowed-names=front-proxy \
  --requestheader-username-headers=X-Remote-User --requestheader-group-headers=X-Remote-Group \
  --requestheader-extra-headers-prefix=X-Remote-Extra- \
  --proxy-client-cert-file=front.crt --proxy-client-key-file=front.key \
  --kubelet-preferred-address-types=InternalIP --enable-aggregator-routing

await ctr version
for archive in *.tar; do
  ctr --namespace k8s.io images import "$archive" >/dev/null
done

await kubectl get --raw /readyz
start kube-controller-manager --kubeconfig="$KUBECONFIG" --root-ca-file=ca.crt \
  --leader-elect=false --secure-port=0
start kube-scheduler --kubeconfig="$KUBECONFIG" --leader-elect=false --secure-port=0
start kubelet --config="$here/kubelet.yaml" --kubeconfig="$KUBECONFIG" \
  --node-ip=192.0.2.1 --hostname-override=node
await kubectl wait --for=condition=Ready node/node
# The kubelet cannot measure this in a user namespace, and some pods ask for it.
kubectl patch node/node --subresource=status --patch '{"status": {"capacity": {"ephemeral-storage": "100Gi"}}}'
touch ready

# As the first process, this shell also reaps what the containers leave behind.
wait
