// Follows ConfigMaps in all namespaces, and prints all that it holds after each change.

import console from "node:console";
import { setTimeout } from "node:timers";
import { CoreV1Api, KubeConfig, makeInformer } from "@kubernetes/client-node";

const config = new KubeConfig();
config.loadFromDefault();
const api = config.makeApiClient(CoreV1Api);
const informer = makeInformer(config, "/api/v1/configmaps", () => api.listConfigMapForAllNamespaces());

const view = {};
const key = ({ metadata }) => `${metadata.namespace}/${metadata.name}`;

function store(configMap) {
  view[key(configMap)] = configMap.data.value;
  console.log(JSON.stringify(view));
}

function forget(configMap) {
  delete view[key(configMap)];
  console.log(JSON.stringify(view));
}

informer.on("add", store);
informer.on("update", store);
informer.on("delete", forget);
// The informer stops at any error but a 410, and leaves the retry to its user.
informer.on("error", (error) => {
  console.error(error.message);
  setTimeout(() => informer.start(), 500);
});
await informer.start();
