"""The lines of docs/install.md and the advice of `doctor`, with CUDA's real wheels. No card is needed.

Each test with "pytorch" in its name installs several gigabytes, so CI leaves those out.
"""

import json
import re
import shlex

import pytest
from environment import HERE, ROOT, git_url, run

LINES = [
    shlex.split(line, comments=True)
    for line in re.findall(r"^pip install .*", (ROOT / "docs/install.md").read_text(), re.MULTILINE)
]
OLD_DRIVER, NEW_DRIVER = "12040", "13000"
V100, H100 = "70", "90"


def documented(start):
    (line,) = (line for line in LINES if line[2].startswith(start))
    return line


@pytest.fixture
def install(fresh, source, wheel):
    """Runs the manual's line for a CUDA version and a route. The manual shows one CUDA for most routes."""

    def install(cuda, route, more_extras=""):
        pip, verb, target = {
            "checkout": documented(f".[cuda{cuda}x,spacy]"),
            "wheel": documented(wheel.name),
            "git_url": documented("thinc-cuda-ops["),
        }[route]
        target = re.sub(r"cuda\d+x", f"cuda{cuda}x{more_extras}", target)
        target = target.replace(wheel.name, str(wheel)).replace("git+REPOSITORY_URL", git_url(source))
        run(
            fresh.folder / "venv/bin" / pip,
            verb,
            "--quiet",
            target,
            cwd=source if route == "checkout" else "/",
        )

    return install


def assert_works(fresh, cuda):
    fresh.run("pip", "check")
    fresh.run("python", HERE / "cuda_job.py", str(cuda))


def failure(fresh, driver, card):
    printed = fresh.run("python", "-W", "ignore", HERE / "fake_card.py", driver, card, "doctor")
    (failed,) = (check for check in json.loads(printed)["checks"] if not check["ok"])
    return failed


def follow_the_advice(fresh, driver, card, cause):
    failed = failure(fresh, driver, card)
    assert cause in failed["found"]
    printed = fresh.run("python", HERE / "fake_card.py", driver, card, "activate")
    assert f"{failed['found']}: {failed['fix']}" in printed
    assert "Running on cpu" in printed

    run("sh", "-c", re.fullmatch("run `(.*)`", failed["fix"])[1], cwd=fresh.folder)
    # Running a kernel comes after every check of the install, and a made-up card cannot do it.
    assert failure(fresh, driver, card)["name"] == "kernel"


def test_the_readme_has_the_manuals_lines():
    readme = (ROOT / "README.md").read_text()
    for cuda in (12, 13):
        assert '{} {} "{}"'.format(*documented(f".[cuda{cuda}x,spacy]")) in readme


def test_cuda_12_alone_then_mixed_then_with_an_old_nvrtc(fresh, wheel):
    """The three share one environment, which takes a minute to make."""
    fresh.install(wheel.as_uri(), "[cuda12x]")
    assert_works(fresh, 12)

    fresh.run("pip", "install", "--quiet", "nvidia-cuda-nvrtc==13.*", "nvidia-cuda-runtime==13.*")
    follow_the_advice(fresh, OLD_DRIVER, H100, "CUDA versions are mixed")
    assert_works(fresh, 12)

    fresh.run("pip", "install", "--quiet", "nvidia-cuda-nvrtc-cu12==12.4.127")
    fresh.run("python", HERE / "locale_job.py")


def test_cuda_13_with_no_pytorch_then_on_a_v100_then_with_two_cupys(fresh, install):
    install(13, "checkout")
    assert_works(fresh, 13)

    follow_the_advice(fresh, NEW_DRIVER, V100, "needs sm_75")
    assert_works(fresh, 12)

    fresh.run("pip", "install", "--quiet", "cupy-cuda13x")
    follow_the_advice(fresh, OLD_DRIVER, H100, "both installed")
    assert_works(fresh, 12)


@pytest.mark.parametrize(
    ("cuda", "pytorch", "route"),
    [
        (13, "torch", "wheel"),
        (13, "torch==2.11.0", "git_url"),
        (12, "torch==2.10.0", "git_url"),
        (12, "torch==2.4.1", "wheel"),
    ],
)
def test_after_pytorch(fresh, install, cuda, pytorch, route):
    fresh.run("pip", "install", "--quiet", pytorch)
    before = fresh.packages()
    install(cuda, route, ",curated-transformers,transformers")
    assert before <= fresh.packages()
    assert_works(fresh, cuda)


@pytest.mark.parametrize(
    ("cuda", "pytorch", "route"), [(13, "torch", "git_url"), (12, "torch==2.10.0", "wheel")]
)
def test_before_pytorch(fresh, install, cuda, pytorch, route):
    install(cuda, route)
    fresh.run("pip", "install", "--quiet", pytorch)
    assert_works(fresh, cuda)


def test_together_with_pytorch_for_cuda_12(fresh, source):
    pip, *arguments = documented(".[cuda12x,curated-transformers]")
    run(fresh.folder / "venv/bin" / pip, *arguments, cwd=source)
    assert_works(fresh, 12)


@pytest.mark.parametrize(("cuda", "pytorch", "wrong_cuda"), [(13, "torch", 12), (12, "torch==2.10.0", 13)])
def test_the_advice_spares_pytorch(fresh, wheel, cuda, pytorch, wrong_cuda):
    fresh.run("pip", "install", "--quiet", pytorch)
    before = fresh.packages()
    fresh.install(wheel.as_uri(), f"[cuda{wrong_cuda}x]")
    follow_the_advice(fresh, NEW_DRIVER, H100, "CUDA versions are mixed")
    assert before <= fresh.packages()
    assert_works(fresh, cuda)
    fresh.run("python", "-c", "import torch")
