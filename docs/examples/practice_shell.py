"""Open a shell in which the `nodepools` command reaches only an emulated GKE cluster."""

import os
import subprocess
import sys

from nodepools.testing import Sandbox

with Sandbox("gke") as box:
    box.add_pool("blue", size=3)
    box.add_workload("web", replicas=3, max_unavailable=1)
    box.add_pool("green", size=3)
    print(f"CLUSTER is {box.cluster_id}. Type exit to leave.", flush=True)
    # Not your own shell, whose start-up files might set KUBECONFIG again.
    shell = subprocess.run(["sh"], env={**os.environ, **box.env, "CLUSTER": box.cluster_id})

sys.exit(shell.returncode)
