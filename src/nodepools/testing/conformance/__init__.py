"""What every adapter must do, checked through the public interface in a sandbox or a real cloud.

This package is provisional: it may change in any release, with a note in the changelog.
"""

from nodepools.testing.conformance.checks import CHECKS, Check
from nodepools.testing.conformance.scene import Feature, Maker, Nonconformance, Scene

__all__ = ["CHECKS", "Check", "Feature", "Maker", "Nonconformance", "Scene"]
