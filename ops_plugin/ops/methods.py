"""All checked methods, as one mixin for the GPU and the emulator."""

from .activations import ActivationMethods
from .batching import BatchingMethods
from .dropout import DropoutMethods
from .ends import EndMethods
from .gemm import GemmMethods
from .hash import HashMethods
from .lstm import LstmMethods
from .maxout import MaxoutMethods
from .norms import NormMethods
from .positions import PositionMethods
from .prelu import PreluMethods
from .reduce import ReduceMethods
from .renorm import RenormMethods
from .seq2col import Seq2colMethods
from .shapes import ShapeMethods
from .softmax import SoftmaxMethods
from .tables import TableMethods
from .transforms import TransformMethods
from .updates import UpdateMethods


class AllMethods(
    ActivationMethods,
    BatchingMethods,
    DropoutMethods,
    EndMethods,
    GemmMethods,
    HashMethods,
    LstmMethods,
    MaxoutMethods,
    NormMethods,
    PositionMethods,
    PreluMethods,
    ReduceMethods,
    RenormMethods,
    Seq2colMethods,
    ShapeMethods,
    SoftmaxMethods,
    TableMethods,
    TransformMethods,
    UpdateMethods,
):
    pass
