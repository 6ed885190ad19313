"""Reads manifests as people save them: written by hand, rendered, or fetched from a cluster."""

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from nodepools._model.errors import InvalidInputError
from nodepools.testing._kubernetes.objects import Object, dig, merged
from nodepools.testing._kubernetes.readiness import WORKLOADS

_SUFFIXES = (".yaml", ".yml", ".json")
# The rest was another cluster's to fill in.
_KEPT_METADATA = ("name", "namespace", "labels", "annotations")


class _Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    """Like kubectl, it takes dates, `=` and `12:30` for text."""

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        kind = node.tag.rpartition(":")[2]
        is_text = kind in ("timestamp", "value") or (kind in ("int", "float") and ":" in node.value)
        return node.value if is_text else super().construct_object(node, deep)


def read_manifests(path: Path) -> list[tuple[Path, Object]]:
    """Return each object in a file or below a folder, with its file."""
    below = (each for each in path.rglob("*") if each.suffix.lower() in _SUFFIXES)
    shown = (each for each in below if "/." not in f"/{each.relative_to(path).as_posix()}")
    files = sorted(each for each in shown if each.is_file()) if path.is_dir() else [path]
    found = []
    for file in files:
        try:
            found += [(file, obj) for obj in _objects(_documents(file.read_bytes()))]
        except (OSError, TypeError, ValueError, RecursionError, yaml.YAMLError) as error:
            raise InvalidInputError(f"Cannot read {file}: {error}") from None
    if not found:
        raise InvalidInputError(f"{path} holds no Kubernetes object.")
    return found


def _documents(data: bytes) -> object:
    text = data.decode(json.detect_encoding(data)).replace("\ufeff", "")
    with suppress(ValueError):
        text = json.dumps(json.loads(text), ensure_ascii=False)  # YAML takes no tabs.
    # To Kubernetes every key is text, and a null is a field that was left out.
    documents = json.dumps(list(yaml.load_all(text, _Loader)))
    return json.loads(documents, object_hook=lambda o: {k: o[k] for k in o if o[k] is not None})


def _objects(document: Any) -> Iterator[Object]:
    match document:
        case None:
            return
        case list():
            for item in document:
                yield from _objects(item)
        case {"kind": str(kind), "items": list(items)} if kind.endswith("List"):
            implied = {"apiVersion": document.get("apiVersion"), "kind": kind.removesuffix("List")}
            yield from _objects([implied | item for item in items])
        case {"apiVersion": str(), "kind": str(), "metadata": {"name": str()} as metadata}:
            # What a workload owns, it will make again.
            if not any(dig(each, "kind") in WORKLOADS for each in Object(document).owners):
                kept = {key: metadata[key] for key in _KEPT_METADATA if key in metadata}
                yield _without_addresses(Object(document, metadata=kept))
        case _:
            raise ValueError("each document needs an apiVersion, a kind and a metadata.name.")


def _without_addresses(obj: Object) -> Object:
    if obj["kind"] == "Service" and dig(obj, "spec.clusterIP", "None") != "None":
        return merged(obj, {"spec": {"clusterIP": None, "clusterIPs": None}})
    return obj
