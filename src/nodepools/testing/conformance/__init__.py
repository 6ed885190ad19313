"""What every adapter must do, and what it assumes of its cloud, in a sandbox or a real cloud.

This package is provisional: it may change in any release, with a note in the changelog.
"""

from nodepools.testing.conformance.app import App
from nodepools.testing.conformance.checks import CHECKS, Check
from nodepools.testing.conformance.lab import Inconclusive, Lab, LabPool, Seen
from nodepools.testing.conformance.probes import CloudSuite, Probe
from nodepools.testing.conformance.scene import KEEP_OUT, Feature, Maker, Nonconformance, Scene

__all__ = [
    "CHECKS",
    "KEEP_OUT",
    "App",
    "Check",
    "CloudSuite",
    "Feature",
    "Inconclusive",
    "Lab",
    "LabPool",
    "Maker",
    "Nonconformance",
    "Probe",
    "Scene",
    "Seen",
]
