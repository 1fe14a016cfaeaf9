"""Works out the pip command that leaves one CuPy, with libraries that suit it, the driver and the card."""

import re
import shlex
import subprocess
import sys

from . import packages
from .packages import CUPY, WHEELS, PyTorch, name_of

_OLDEST_DRIVER_FOR_CUDA_13 = 13000
_OLDEST_ARCH_FOR_CUDA_13 = 75


def pip_command(*arguments: str) -> str:
    """It names this Python, since the `pip` on the user's path may belong to another environment."""
    words = [sys.executable, "-m", "pip", *arguments]
    if sys.platform != "win32":
        return shlex.join(words)
    # cmd.exe knows only double quotes, and would take the > of a version for a redirection.
    return " ".join(word if re.fullmatch(r"[\w.:\\-]+", word) else f'"{word}"' for word in words)


def mend_install(driver: int | None, arch: int | None, damaged: str | None = None) -> str | None:
    """What to do about the installed packages, or None if they are as they should be.

    driver: As `driver_version` gives it.
    arch: The card's, if CuPy got far enough to tell.
    damaged: "CuPy" or a key of WHEELS, if that failed to load.
    """
    installed, pytorch = packages.installed_versions(), packages.pytorch()
    obstacle = _obstacle_to_cuda_13(driver, arch)
    if obstacle and pytorch and pytorch.cuda == 13:
        return (
            "use an environment with a PyTorch for CUDA 12, or none, and the `cuda12x` extra. "
            f"PyTorch {pytorch.version} needs CUDA 13's libraries, which {obstacle}"
        )
    cuda = 12 if obstacle else _least_disruptive_cuda(installed, pytorch)
    unwanted = _unwanted_cupys(installed, cuda, is_damaged=damaged == "CuPy")
    unwanted += _unwanted_wheels(installed, cuda, pytorch)
    remaining = installed.keys() - unwanted
    missing = [each for each in (CUPY[cuda], *WHEELS[cuda].values()) if name_of(each) not in remaining]

    commands = []
    if unwanted:
        commands.append(pip_command("uninstall", "-y", *unwanted))
    if missing:
        commands.append(pip_command("install", *missing, *_pin(installed, pytorch, cuda)))
    elif damaged:
        wheel = name_of(WHEELS[cuda][damaged])
        commands.append(
            pip_command("install", "--force-reinstall", "--no-deps", f"{wheel}=={installed[wheel]}")
        )
    # Windows PowerShell has no &&.
    then = "`, and then `" if sys.platform == "win32" else " && "
    return f"run `{then.join(commands)}`" if commands else None


def _obstacle_to_cuda_13(driver: int | None, arch: int | None) -> str | None:
    if (driver or 0) < _OLDEST_DRIVER_FOR_CUDA_13:
        return "need driver 580 or later"
    arch = arch or _oldest_arch()
    if arch and arch < _OLDEST_ARCH_FOR_CUDA_13:
        return f"do not run on sm_{arch}"
    return None


def _oldest_arch() -> int | None:
    """Asks the driver's own tool, which works without CuPy. None if it cannot tell."""
    query = ["nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader"]
    try:
        capabilities = subprocess.run(query, capture_output=True, text=True, check=True, timeout=10).stdout
        return min(int(capability.replace(".", "")) for capability in capabilities.split())
    except (OSError, ValueError, subprocess.SubprocessError):
        return None


def _least_disruptive_cuda(installed: dict[str, str], pytorch: PyTorch | None) -> int:
    """For a machine that runs both. PyTorch decides, and then wheels that another package may need."""
    if pytorch and pytorch.cuda in CUPY:
        return pytorch.cuda
    has_only_cuda_12 = packages.cupy_packages(installed) == [name_of(CUPY[12])]
    return 12 if has_only_cuda_12 and not packages.cuda_wheels(installed, 13) else 13


def _unwanted_cupys(installed: dict[str, str], cuda: int, is_damaged: bool) -> list[str]:
    """CuPy's packages overwrite each other's files, so if one goes, all must."""
    cupys = packages.cupy_packages(installed)
    return [] if cupys == [name_of(CUPY[cuda])] and not is_damaged else cupys


def _unwanted_wheels(installed: dict[str, str], cuda: int, pytorch: PyTorch | None) -> list[str]:
    if cuda == 12:
        return packages.cuda_wheels(installed, 13)
    # CuPy prefers the wheels for CUDA 13. Those for CUDA 12 reach it only because PyTorch loads them too.
    return packages.cuda_wheels(installed, 12) if pytorch and pytorch.cuda == 13 else []


def _pin(installed: dict[str, str], pytorch: PyTorch | None, cuda: int) -> list[str]:
    """pip heeds PyTorch's needs only if the command names it. It then also restores any that are unmet."""
    if pytorch and pytorch.cuda == cuda and "torch" in installed:
        return [f"torch=={installed['torch']}"]
    return []
