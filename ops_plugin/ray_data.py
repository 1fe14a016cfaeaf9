"""A Ray Data stage, for annotating on many cards or machines. It needs the `ray` extra."""

# Importing thinc starts CUDA, which then ignores the card that Ray assigns. So this module, which Ray
# imports to unpickle an actor, imports thinc and spaCy only inside functions.

import os
from collections.abc import Sequence
from importlib.util import find_spec
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from pyarrow import Table
    from ray.data import Dataset

__all__ = ["annotate"]


def annotate(
    dataset: "Dataset",
    pipeline: str | os.PathLike[str],
    *,
    workers: int = 1,
    gpus_per_worker: float | None = None,
    batch_size: int = 1000,
    text_column: str = "text",
    doc_column: str = "doc",
    device: str = "gpu",
    precision: str = "float32",
    columns: Sequence[str] | None = None,
    on_error: str = "raise",
) -> "Dataset":
    """`dataset` with these `columns` of `to_arrow`, or else with one that has each text's doc.

    Like every Ray Data stage it is lazy, and may reorder rows. `Doc(vocab).from_bytes(row["doc"])` reads a
    doc back, without its `tensor`. A row that keeps killing its actor fails the job.

    pipeline: A name or path for `spacy.load`, which must work on every node.
    workers: The number of actors. Each loads the pipeline as it starts.
    gpus_per_worker: A whole card (the default), or a share such as 0.25, which also limits the actor's
        memory, CuPy's and PyTorch's together, to that share. The emulator takes none by default.
    device: "gpu" or "emulator".
    precision: "float32", "tf32", "float16" or "bfloat16", as for `accelerate`.
    on_error: With "raise", a bad row fails the job with an error that shows its values. With "record", it
        gets its cause in the column `error`.
    """
    if missing := [name for name in ("ray", "pyarrow", "pandas", "spacy") if find_spec(name) is None]:
        raise ImportError(
            f'ops_plugin.ray_data needs {", ".join(missing)}. Run: pip install "ray[data]" spacy'
        )
    from ray.data import ActorPoolStrategy, Dataset

    from .acceleration import check_precision
    from .corpus.ray_loading import pack_module_data
    from .nlp.table_plan import check_columns
    from .tables import check_on_error

    if not isinstance(dataset, Dataset):
        raise TypeError(f"dataset must be a ray.data.Dataset, not {type(dataset).__name__}")
    if not isinstance(pipeline, str | os.PathLike):
        raise TypeError(
            f"pipeline must be a name or path for each actor to load, not {type(pipeline).__name__}"
        )
    for name, count in (("workers", workers), ("batch_size", batch_size)):
        if not isinstance(count, int) or count < 1:
            raise ValueError(f"{name} must be a whole number from 1 up, not {count!r}")
    # "auto" has no meaning here: Ray starts no actor until it has a card for it.
    if device not in ("gpu", "emulator"):
        raise ValueError(f"device must be 'gpu' or 'emulator', not {device!r}")
    if gpus_per_worker is None:
        gpus_per_worker = 1 if device == "gpu" else 0
    elif not 0 < gpus_per_worker <= 1:
        raise ValueError(f"gpus_per_worker must be above 0 and at most 1, not {gpus_per_worker!r}")
    check_precision(precision)
    check_on_error(on_error)
    if columns is not None:
        check_columns(columns)
    stage = _Stage(text_column, doc_column, columns, on_error == "record", batch_size)
    # Fetching the columns would run the earlier stages, so the actors check those not yet known.
    if known := dataset.columns(fetch_if_missing=False):
        stage.check(known)

    return dataset.map_batches(
        _Annotator,  # type: ignore[arg-type]
        fn_constructor_args=(
            os.fspath(pipeline),
            device,
            gpus_per_worker,
            precision,
            pack_module_data(),
            stage,
        ),
        compute=ActorPoolStrategy(size=workers),
        num_gpus=gpus_per_worker,
        batch_size=batch_size,
        batch_format="pyarrow",
    )


class _Stage(NamedTuple):
    text_column: str
    doc_column: str
    columns: Sequence[str] | None
    keeps_errors: bool
    batch_size: int

    def check(self, present: list[str]) -> None:
        if self.text_column not in present:
            names = ", ".join(map(repr, present))
            raise ValueError(
                f"the dataset has no column {self.text_column!r}: set text_column to one of {names}"
            )
        for name in [*(self.columns or [self.doc_column]), *["error"] * self.keeps_errors]:
            if name in present:
                advice = "set doc_column to another name" if name == self.doc_column else "rename it first"
                raise ValueError(f"the dataset already has a column {name!r}: {advice}")


class _Annotator:
    def __init__(
        self,
        pipeline: str,
        device: str,
        share: float,
        precision: str,
        module_data: dict[str, bytes],
        stage: _Stage,
    ) -> None:
        from .acceleration import accelerate
        from .activation import activate
        from .corpus.ray_loading import load_pipeline
        from .corpus.rows import DocMaker
        from .tables import TableMaker

        activate(device)
        self._shares_a_card, self._share, self._stage = device == "gpu" and share < 1, share, stage
        self._keep_to_share()
        nlp = accelerate(load_pipeline(pipeline, module_data), precision=precision)
        kind = TableMaker if stage.columns else DocMaker
        self._maker = kind(nlp, stage.columns or [stage.doc_column], stage.batch_size, "record")

    def __call__(self, batch: "Table") -> "Table":
        from .corpus.ray_tries import annotate_counting_tries
        from .corpus.rows import Rows

        stage = self._stage
        stage.check(batch.column_names)
        # A component may have begun to use PyTorch as it loaded, or in any batch since.
        self._keep_to_share()
        made = annotate_counting_tries(Rows(self._maker, batch, stage.text_column, stage.keeps_errors))
        for field, column in zip(made.schema, made.columns, strict=True):
            batch = batch.append_column(field, column)
        return batch

    def _keep_to_share(self) -> None:
        """Ray only counts shares. Without a limit, one actor could take the whole card."""
        from .device.cuda.share import limit_memory

        if self._shares_a_card:
            limit_memory(self._share)
