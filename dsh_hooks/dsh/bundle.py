"""The profiles that load the bridge as a bundle, after `dsh plugin add`."""

from pathlib import Path

from dsh_hooks.dsh.patchfile import profile_bundles, profiles

PACKAGE = "dsh-hooks"


def bundle_folders(home: Path) -> dict[str, Path]:
    """The bundle's folder in each profile that has it. Raises `PatchError`."""
    return {
        profile.name: profile / "node_modules" / PACKAGE
        for profile in profiles(home)
        if PACKAGE in profile_bundles(profile)
    }
