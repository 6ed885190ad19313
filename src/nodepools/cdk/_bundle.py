"""The functions' code, copied from the packages that are installed here.

Nothing that a drain on EKS imports needs compiling, so there is no download and no Docker.
"""

import shutil
from collections.abc import Iterable
from importlib import metadata, resources
from pathlib import Path

import aws_cdk as cdk
import jsii
from aws_cdk import aws_lambda
from packaging.requirements import Requirement

from nodepools import MissingExtraError

HANDLER = "drain_handler"

_LIBRARIES = ("boto3", "pytimeparse2", "pyyaml", "urllib3")
_LEFT_OUT = ("__pycache__", "cdk", "emulator", "pulumi", "testing")
_COMPILED = (".pyc", ".so", ".pyd")  # PyYAML's accelerator is for this machine, and optional.


def handler_code() -> aws_lambda.Code:
    return aws_lambda.Code.from_asset(
        str(Path(__file__).parent),
        asset_hash_type=cdk.AssetHashType.OUTPUT,
        # The CDK insists on an image, for a bundler that declines. Ours never does.
        bundling=cdk.BundlingOptions(image=cdk.DockerImage.from_registry("unused"), local=_Copy()),
    )


@jsii.implements(cdk.ILocalBundling)
class _Copy:
    def try_bundle(self, output_dir: str, *_: object, **__: object) -> bool:
        bundle = Path(output_dir)
        _copy_ourselves(bundle)
        for library in _with_requirements(_LIBRARIES):
            _copy_library(library, bundle)
        return True


def _copy_ourselves(bundle: Path) -> None:
    """Go by where the packages are imported from: an editable install lists no files."""
    for package in ("nodepools", "nodepools_eks"):
        source = str(resources.files(package))
        shutil.copytree(source, bundle / package, ignore=shutil.ignore_patterns(*_LEFT_OUT))
    shutil.copyfile(Path(__file__).with_name("_handler.py"), bundle / f"{HANDLER}.py")
    ours = metadata.distribution("nodepools")
    eks = ours.entry_points["eks"]
    info = bundle / f"nodepools-{ours.version}.dist-info"
    info.mkdir()
    (info / "METADATA").write_text(f"Name: nodepools\nVersion: {ours.version}\n")
    (info / "entry_points.txt").write_text(f"[{eks.group}]\n{eks.name} = {eks.value}\n")


def _with_requirements(names: Iterable[str]) -> Iterable[metadata.Distribution]:
    found: dict[str, metadata.Distribution] = {}
    wanted = list(names)
    while wanted:
        library = metadata.distribution(wanted.pop())
        if found.setdefault(library.name, library) is library:
            for requirement in map(Requirement, library.requires or ()):
                if not requirement.marker or requirement.marker.evaluate({"extra": ""}):
                    wanted.append(requirement.name)
    return found.values()


def _copy_library(library: metadata.Distribution, bundle: Path) -> None:
    if not (files := library.files):
        raise MissingExtraError(
            f"{library.name} was installed with no list of its files, so it cannot be bundled. "
            "Install the extra nodepools[cdk] in a virtual environment."
        )
    for file in files:
        # These differ from one installation to the next, and would change the asset's hash.
        is_local = file.parts[0] == ".." or (
            file.parent.suffix == ".dist-info" and not file.name.startswith(("METADATA", "LICEN"))
        )
        if not is_local and file.suffix not in _COMPILED:
            (bundle / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file.locate(), bundle / file)
