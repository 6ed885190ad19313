"""The packages that only the `testing` extra installs."""

from collections.abc import Iterator
from contextlib import contextmanager

from nodepools._model.errors import MissingExtraError


@contextmanager
def testing_extra() -> Iterator[None]:
    """Explain an import that fails within."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"The sandbox needs {error.name}. Install it with: pip install 'nodepools[testing]'"
        ) from error
