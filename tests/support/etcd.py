"""Direct access to the cluster's storage, where no finalizer or grace period applies."""

import base64

import urllib3


class Etcd:
    def __init__(self, port):
        self._pool = urllib3.HTTPConnectionPool("127.0.0.1", port, retries=False, timeout=30)

    def keys(self):
        span = {"key": _encoded("/registry/"), "range_end": _encoded("/registry0")}
        found = self._call("range", span | {"keys_only": True}).get("kvs", ())
        return {base64.b64decode(entry["key"]).decode() for entry in found}

    def delete(self, keys):
        # A revision for each: a watch that resumes within one would miss the rest of it.
        for key in keys:
            self._call("deleterange", {"key": _encoded(key)})

    def close(self):
        self._pool.close()

    def _call(self, method, body):
        response = self._pool.request("POST", f"/v3/kv/{method}", json=body)
        if response.status != 200:
            raise RuntimeError(f"etcd refused a {method}: {response.data.decode()}")
        return dict(response.json())


def _encoded(key):
    return base64.b64encode(key.encode()).decode()
