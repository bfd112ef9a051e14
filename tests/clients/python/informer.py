"""Follows ConfigMaps in all namespaces, and prints all that it holds after each change."""

import json
import threading

from kubernetes import client, config
from kubernetes.informer import ADDED, DELETED, MODIFIED, SharedInformer

view: dict[str, str] = {}


def key(config_map: client.V1ConfigMap) -> str:
    return f"{config_map.metadata.namespace}/{config_map.metadata.name}"


def store(config_map: client.V1ConfigMap) -> None:
    view[key(config_map)] = config_map.data["value"]
    print(json.dumps(view), flush=True)


def forget(config_map: client.V1ConfigMap) -> None:
    del view[key(config_map)]
    print(json.dumps(view), flush=True)


config.load_kube_config()
informer = SharedInformer(client.CoreV1Api().list_config_map_for_all_namespaces)
informer.add_event_handler(ADDED, store)
informer.add_event_handler(MODIFIED, store)
informer.add_event_handler(DELETED, forget)
informer.start()
threading.Event().wait()
