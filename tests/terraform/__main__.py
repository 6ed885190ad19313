"""`python -m tests.terraform [PYTEST OPTIONS]`: fetch the programs, cut the network, and test."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.terraform import namespace

# In a process of its own, since a download leaves threads behind.
subprocess.run([sys.executable, "-m", "tests.terraform.programs"], check=True)
namespace.enter()
sys.exit(pytest.main([str(Path(__file__).parent), *sys.argv[1:]]))
