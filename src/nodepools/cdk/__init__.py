"""Have CloudFormation drain an EKS node group before it deletes or replaces it."""

from nodepools._model.errors import MissingExtraError

try:
    import aws_cdk  # noqa: F401
    import boto3  # noqa: F401
except ImportError as error:
    raise MissingExtraError(
        f"nodepools.cdk needs the AWS CDK and boto3 ({error}). Install the extra nodepools[cdk]."
    ) from error

from nodepools.cdk._construct import NodegroupDrain

__all__ = ["NodegroupDrain"]
