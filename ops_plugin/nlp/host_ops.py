"""thinc's backend for arrays on the host, whichever backend is current."""

from typing import Any

from thinc.api import NumpyOps

# Its methods are typed for thinc's own array types, which NumPy's arrays do not match.
HOST_OPS: Any = NumpyOps()
