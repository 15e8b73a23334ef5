"""Install MinIO and Azurite into this Python's environment, without root. `make test-stores` runs it."""

import asyncio
import os
import subprocess
import sys
from pathlib import Path

PREFIX = Path(sys.prefix, "conda")
PROGRAMS = ["minio-server", "nodejs>=20"]
AZURITE = "azurite@3.35.0"


async def install_programs() -> None:
    import rattler

    packages = await rattler.solve(["conda-forge"], PROGRAMS, virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(packages, PREFIX, cache_dir=PREFIX / "downloads", show_progress=False)


def install_azurite() -> None:
    quiet = ["--no-audit", "--no-fund", "--no-update-notifier", "--loglevel=error"]
    subprocess.run(
        ["npm", "install", "--ignore-scripts", *quiet, "--prefix", sys.prefix, AZURITE],
        env=os.environ | {"PATH": f"{PREFIX / 'bin'}{os.pathsep}{os.environ['PATH']}"},
        check=True,
    )


if __name__ == "__main__":
    asyncio.run(install_programs())
    install_azurite()
