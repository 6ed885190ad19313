"""Each emulator, with the settings of an account that only tests change."""

import pkgutil


def with_settings(cloud):
    return pkgutil.resolve_name(f"{__name__}.{cloud}:{cloud.title()}")
