"""Tells the user what to do about an error of the device."""

_OUT_OF_MEMORY = (
    " The GPU has too little free memory for this batch. Lower batch_size (in training, the batcher's size), "
    "or raise the limit of CuPy's pool. If you keep many docs, use accelerate(nlp, host_tensors=True)."
)


def add_memory_advice(error: MemoryError) -> None:
    """CuPy's error keeps its type, for callers that catch it."""
    if type(error).__module__.startswith("cupy") and _OUT_OF_MEMORY not in str(error):
        error.args = (f"{error}{_OUT_OF_MEMORY}",)
