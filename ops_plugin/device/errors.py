"""Tells the user what to do about an error of the device."""

_OUT_OF_MEMORY = (
    " The GPU has too little free memory for this batch. Lower batch_size (in training, the batcher's size), "
)
# By the package whose error it is. In a process that has a transformer, CuPy gets its memory from PyTorch.
_ADVICE = {
    "cupy": (
        "or raise the limit of CuPy's pool. If you keep many docs, use accelerate(nlp, host_tensors=True)."
    ),
    "torch": 'or use precision="bfloat16". If you keep many docs, set doc._.trf_data = None on each.',
}


def is_out_of_memory(error: BaseException) -> bool:
    """PyTorch's error is a RuntimeError, and comes out of CuPy's calls too when they draw on its pool."""
    return isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError"


def add_memory_advice(error: Exception) -> None:
    """The error keeps its type, for callers that catch it. Any other kind is left as it is."""
    advice = _ADVICE.get(type(error).__module__.partition(".")[0])
    if advice and is_out_of_memory(error) and _OUT_OF_MEMORY not in str(error):
        error.args = (f"{error}{_OUT_OF_MEMORY}{advice}",)
