"""kopf handlers that follow ConfigMaps, and print all that they have seen after each change."""

import json

import kopf

view: dict[str, str] = {}


@kopf.on.create("configmaps")
@kopf.on.update("configmaps")
async def store(namespace: str, name: str, body: kopf.Body, **_: object) -> None:
    view[f"{namespace}/{name}"] = body["data"]["value"]
    print(json.dumps(view), flush=True)


@kopf.on.delete("configmaps")
async def forget(namespace: str, name: str, **_: object) -> None:
    view.pop(f"{namespace}/{name}", None)
    print(json.dumps(view), flush=True)
