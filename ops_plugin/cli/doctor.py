"""`cuda-ops doctor`. It needs neither spaCy nor a working CuPy."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress

from ..device import cache
from ..device.cuda import gpu, packages
from ..device.cuda.diagnosis import Finding, clashing_packages, examine
from . import install_spacy_command
from .terminal import stdout_to_stderr
from .user_code import describe_error
from .version_checks import check_versions

_WARM_UP_TEXT = "This sentence makes each component of the pipeline run its kernels once."


def run_doctor(as_json: bool = False, gpu_id: int | None = None, warm: Sequence[str] = ()) -> int:
    """Prints the findings, and returns the exit status."""
    # A component of a pipeline that is warmed may print.
    with stdout_to_stderr():
        findings = [*check_versions(), *_cuda_packages(), *_check_card(gpu_id, warm)]
    is_sound = not any(finding.fix for finding in findings)
    if as_json:
        checks = [{"ok": not finding.fix, **finding._asdict()} for finding in findings]
        print(json.dumps({"ok": is_sound, "checks": checks}, indent=2))
        return int(not is_sound)
    width = max(len(finding.name) for finding in findings) + 2
    for name, found, fix, origin in findings:
        print(f"{'FAILED' if fix else 'ok':7}{name:{width}}{found}{f', from {origin}' if origin else ''}")
        if fix:
            print(f"{'':{7 + width}}To fix it, {fix}.")
    return int(not is_sound)


def _cuda_packages() -> Iterator[Finding]:
    """These explain a failure further down, but are none themselves."""
    installed = packages.installed_versions()
    for cuda in packages.WHEELS:
        if wheels := packages.cuda_wheels(installed, cuda):
            yield Finding(f"CUDA {cuda} wheels", ", ".join(wheels))


def _load_libraries_as_a_program_does() -> None:
    """thinc imports CuPy and then PyTorch, and that order decides whose libraries CuPy gets."""
    # If CuPy is broken badly enough to stop this import, `examine` says why.
    with suppress(Exception):
        import thinc.compat  # noqa: F401


def _check_card(gpu_id: int | None, warm: Sequence[str]) -> list[Finding]:
    _load_libraries_as_a_program_does()
    findings = {finding.name: finding for finding in examine(gpu_id)}
    if clash := clashing_packages():
        findings[clash.name] = clash
    if any(finding.fix for finding in findings.values()):
        return list(findings.values())
    try:
        _run_kernel(gpu_id)
        findings["card"] = Finding("card", f"{gpu.card_name()}, {findings['card'].found}")
    except Exception as error:
        fix = "check in `nvidia-smi` that the card has free memory, and that no process holds it exclusively"
        return [*findings.values(), Finding("kernel", f"{type(error).__name__}: {error}", fix)]
    findings["kernel"] = Finding("kernel", "compiled, ran, and gave the right result")
    warmed = [_warm(pipeline) for pipeline in warm]
    return [*findings.values(), *warmed, _check_cache(is_needed=bool(warm))]


def _run_kernel(gpu_id: int | None) -> None:
    from ..activation import activate

    ops = activate("gpu", gpu_id)
    # In float64, since a float32 product this small would not reach cuBLAS.
    X = ops.asarray2f([[1, -2], [-3, 4]], dtype="float64")
    # The product is cuBLAS's, `relu` is our kernel, and the sum is one that CuPy compiles.
    result = ops.to_numpy(ops.relu(ops.gemm(X, X)) + X).tolist()
    if result != [[8, -2], [-3, 26]]:
        raise RuntimeError(f"relu(X @ X) + X came out as {result}")


def _warm(pipeline: str) -> Finding:
    try:
        from ..acceleration import accelerate
        from .sides import load_without_plugin_hooks
    except ImportError as error:
        return Finding("warm", str(error), f"run `{install_spacy_command()}`")
    try:
        nlp = accelerate(load_without_plugin_hooks(pipeline))
        for name in nlp.disabled:
            nlp.enable_pipe(name)
        # A batch too large for one table of features, with an empty doc, takes kernels that one doc does not.
        nlp(_WARM_UP_TEXT)
        list(nlp.pipe(["", *[_WARM_UP_TEXT * 20] * 255], batch_size=256))
    except Exception as error:
        fix = "name a trained pipeline that spacy.load can load, with --code if it has custom components"
        return Finding("warm", describe_error(error), fix)
    return Finding("warm", f"compiled the kernels that {pipeline} annotates with")


def _check_cache(is_needed: bool) -> Finding:
    if cache.is_writable():
        return Finding("kernel cache", str(cache.folder()))
    cause = f"{cache.folder()} is read-only" if cache.folder() else "there is no home folder"
    found = f"{cause}, so each process compiles what is not there yet"
    return Finding(
        "kernel cache", found, "set CUDA_OPS_CACHE_DIR to a writable folder" if is_needed else None
    )
