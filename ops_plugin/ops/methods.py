"""All checked methods, as one mixin for the GPU and the emulator."""

from .activations import ActivationMethods
from .batching import BatchingMethods
from .hash import HashMethods
from .maxout import MaxoutMethods
from .reduce import ReduceMethods
from .seq2col import Seq2colMethods
from .tables import TableMethods


class AllMethods(
    ActivationMethods,
    BatchingMethods,
    HashMethods,
    MaxoutMethods,
    ReduceMethods,
    Seq2colMethods,
    TableMethods,
):
    pass
