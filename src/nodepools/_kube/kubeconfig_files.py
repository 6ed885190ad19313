"""Finding kubeconfig files, and the cluster and the user that they choose."""

import base64
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from nodepools._kube.documents import first_document
from nodepools._model.access import Kubeconfig
from nodepools._model.errors import InvalidInputError
from nodepools._model.values import listed
from nodepools._model.wording import Advice, Option

_LARGEST_FILE = 64 << 20
_TEXT = r"\n|\\n *[-\w]+:|^['\"]?\{|: |\":|.{1024}"
_BASE64 = r"[A-Za-z0-9+/]{60,}"


@dataclass(frozen=True)
class Entry:
    """A part of a kubeconfig, with the file that its relative paths start from.

    Errors name a field and never quote it: people paste keys in the wrong one.
    """

    title: str
    source: Path
    fields: Mapping[str, Any] = field(repr=False)

    def text(self, key: str) -> str:
        return self._text(key, self.fields.get(key))

    def texts(self, key: str) -> list[str]:
        return [self._text(key, each) for each in self._list(key)]

    def flag(self, key: str) -> bool:
        return self.fields.get(key) in (True, "y", "Y")

    def part(self, key: str) -> "Entry":
        return self._part(key, self.fields.get(key))

    def parts(self, key: str) -> list["Entry"]:
        return [self._part(key, each) for each in self._list(key)]

    def path(self, key: str) -> Path:
        return Path(os.path.normpath(self.source.parent / _expanded(self.text(key))))

    def file(self, key: str) -> bytes | None:
        if not self.text(key):
            return None
        if isinstance(data := _read(self.path(key)), str):
            raise self.fault(f"has a {key} that cannot be read ({data})")
        return data

    def pem(self, key: str) -> bytes | None:
        if not (encoded := self.text(f"{key}-data")):
            return self.file(key)
        with suppress(ValueError):
            return base64.b64decode("".join(encoded.split()), validate=True)
        raise self.fault(f"has a {key}-data that is not base64")

    def fault(self, complaint: str) -> InvalidInputError:
        return InvalidInputError(f"In {self.source}, {self.title} {complaint}.")

    def _text(self, key: str, value: object) -> str:
        if isinstance(value, dict | list | set):
            raise self.fault(f"has a list or a mapping in {key}, where text belongs")
        return "" if value is None else str(value)

    def _list(self, key: str) -> list[Any]:
        if not isinstance(values := self.fields.get(key) or [], list):
            raise self.fault(f"has something other than a list in {key}")
        return values

    def _part(self, key: str, value: object) -> "Entry":
        if not isinstance(fields := value or {}, dict):
            raise self.fault(f"has something other than a mapping in {key}")
        return Entry(self.title, self.source, fields)


class Choice(NamedTuple):
    cluster: Entry
    user: Entry
    names: tuple[str, ...] = ()
    """Those of the cluster, the context and the user."""
    kubeconfig: str | None = None
    context: str | None = None
    """With `kubeconfig`, it makes this choice again, whichever context is current by then."""


def chosen_by(kubeconfig: Kubeconfig | None, context: str | None) -> Choice | None:
    """Return None where kubectl would use its pod's service account."""
    files = [_load(path) for path in (_ambient() if kubeconfig is None else _given(kubeconfig))]
    in_pod = kubeconfig is None and context is None and os.environ.get("KUBERNETES_SERVICE_HOST")
    if in_pod and not any(file.fields.get("clusters") for file in files):
        return None
    if not files:
        looked = _shown(os.environ.get("KUBECONFIG") or "~/.kube/config")
        way = Option("kubeconfig", "PATH")
        raise InvalidInputError(Advice(f"There is no kubeconfig at {looked}. Pass ", way, "."))
    return _chosen(files, context)


def _ambient() -> list[Path]:
    value = os.environ.get("KUBECONFIG") or "~/.kube/config"
    paths = [path for name in value.split(os.pathsep) if (path := _existing(name))]
    if not paths and _is_contents(value):
        raise InvalidInputError("KUBECONFIG takes the path of a file, not its contents.")
    return paths


def _given(kubeconfig: object) -> list[Path]:
    value = os.fsdecode(kubeconfig) if isinstance(kubeconfig, os.PathLike) else kubeconfig
    if isinstance(value, str) and (path := _existing(value)):
        return [path]
    if not isinstance(value, str) or _is_contents(value):
        raise InvalidInputError("kubeconfig takes the path of a file, not its contents.")
    if not (names := [name for name in value.strip().split(os.pathsep) if name]):
        raise InvalidInputError("kubeconfig is empty. Pass the path of a file.")
    if not all(paths := [_existing(name) for name in names]):
        missing = _shown(names[paths.index(None)])
        raise InvalidInputError(f"Cannot read the kubeconfig: there is no file at {missing}.")
    return list(filter(None, paths))


def _is_contents(value: str) -> bool:
    """Tell a kubeconfig's text, also in base64 as CI systems store it, from a path."""
    if re.search(_TEXT, value.strip()):
        return True
    encoded = re.sub(r"[^\w+/-]", "", value, flags=re.ASCII).replace("-", "+").replace("_", "/")
    decoded = base64.b64decode(encoded[: len(encoded) // 4 * 4])
    return bool(re.search(rb"apiVersion|clusters|users", decoded.replace(b"\0", b"")))


def _shown(name: str) -> str:
    """Quote the name of a missing file, unless it may be an encoded secret."""
    return f"the {len(name)} characters given" if re.search(_BASE64, name) else name


def _expanded(name: str) -> str:
    # Unlike Path's, this leaves the name of an unknown user as it is.
    return os.path.expanduser(name) if "\0" not in name else name  # noqa: PTH111


def _existing(name: str) -> Path | None:
    path = Path(_expanded(name)).absolute()
    try:
        path.stat()
    except PermissionError:
        pass  # Reading it will say so. To skip it might choose another cluster.
    except (OSError, ValueError):
        return None
    return path if name else None


def _read(path: Path) -> bytes | str:
    """Return a file's bytes, or why not. The error itself would hold the path."""
    try:
        with path.open("rb") as file:
            data = file.read(_LARGEST_FILE + 1)
    except OSError as error:
        return str(error.strerror)
    except ValueError:
        return "Not a file name"
    return data if len(data) <= _LARGEST_FILE else "File too large"


def _load(path: Path) -> Entry:
    if isinstance(data := _read(path), str):
        raise InvalidInputError(f"Cannot read the kubeconfig at {_shown(str(path))}: {data}.")
    try:
        document = first_document(data)
    except ValueError as error:
        raise InvalidInputError(f"The kubeconfig {path} is {error}.") from None
    if not isinstance(document, dict | None):
        raise InvalidInputError(f"{path} is not a kubeconfig: it has no clusters or contexts.")
    return Entry("the top level", path, document or {})


def _chosen(files: list[Entry], context: str | None) -> Choice:
    where = listed(str(file.source) for file in files)

    def find(kind: str, name: str) -> Entry:
        known = _entries(files, kind)
        if name not in known:
            problem = f"has no {kind} {name!r}" if name else f"does not say which {kind} to use"
            raise InvalidInputError(f"{where} {problem}. Its {kind}s: {listed(known) or 'none'}.")
        first, *others = known[name]
        if any(each.source == first.source and each != first for each in others):
            raise first.fault("is defined twice")
        return first

    current = next(filter(None, (file.text("current-context") for file in files)), "")
    chosen = find("context", context := current if context is None else str(context).strip())
    cluster, name = find("cluster", chosen.text("cluster")), chosen.text("user")
    needs_user = name and cluster.text("server").lower().startswith("https:")
    has_user = needs_user or name in _entries(files, "user")
    user = find("user", name) if has_user else Entry(chosen.title, chosen.source, {})
    paths = os.pathsep.join(str(file.source) for file in files)
    return Choice(cluster, user, (chosen.text("cluster"), context, name), paths, context)


def _entries(files: list[Entry], kind: str) -> dict[str, list[Entry]]:
    """Return the definitions of each name, in the order of the files."""
    entries: dict[str, list[Entry]] = {}
    for file in files:
        if not isinstance(file.fields.get(f"{kind}s") or [], list):
            raise InvalidInputError(f"In {file.source}, {kind}s is not a list of named entries.")
        for item in file.parts(f"{kind}s"):
            name = item.text("name")
            entry = Entry(f"the {kind} {name!r}", file.source, item.fields).part(kind)
            entries.setdefault(name, []).append(entry)
    return entries
