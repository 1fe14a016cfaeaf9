"""Why the plugin loses, or gains little, where the results say that it does."""

from typing import NamedTuple


class Cause(NamedTuple):
    """It covers the figures whose "workload: figure" matches the regular expression `rows` from its start."""

    rows: str
    place: str
    reason: str


AT_COPY_BANDWIDTH = "Both sides run at the card's copy bandwidth"
# The first cause that covers a row is the one that is shown.
CAUSES = [
    Cause("pipelines/textcat, bag of words: GPU", "A bag of words", "Stock keeps its weights on the host"),
    Cause(
        "pipelines/.*entity linker: GPU",
        "An entity linker",
        "Stock is timed on 3,000 words, and the plugin on a batch of 20,000",
    ),
    Cause("pipelines/textcat, bag of words: µs", "A bag of words", "Tokenizing is nearly all of its work"),
    Cause(
        "transformers/one sentence per call.*MiB",
        "One sentence through a transformer",
        "A recording and its cuBLAS workspace",
    ),
    Cause(
        "commands/spacy train: score",
        "The timed `spacy train`",
        "One run on each side, with different dropout masks. Compare the spread between seeds",
    ),
    Cause("commands/.*: s$", "Short commands", "Importing spaCy and loading take the same time on each side"),
    Cause(
        "seeds/",
        "Mean scores after training",
        "The sides draw different dropout masks. Compare the spread between seeds",
    ),
    Cause(
        "encoder/.*50,000 rows",
        "The encoder on 50,000 rows",
        "The matrix products take the time, and are cuBLAS's on both sides",
    ),
    Cause(
        "ops/.*backprop_prelu.*/small",
        "Small `backprop_prelu`",
        "Extra launches, for a sum that gives the same bits every time",
    ),
    Cause(
        "ops/.*scatter_add/small",
        "Small `scatter_add`",
        "It uses no float atomics, so that it gives the same bits every time",
    ),
    Cause("ops/.*flatten", "`flatten`", "Work on the host for each array, such as checking its alignment"),
    Cause("ops/.*eye", "`eye`", "A kernel writes the zeros, where the others use the driver's fill"),
    Cause("ops/activations/.*/small", "Small activations", "Checking the arguments in Python"),
    Cause("ops/activations/.*/(large|f16)", "Large activations", AT_COPY_BANDWIDTH),
    Cause("ops/.*/(softmax|update_averages)/(large|n96)", "Other large ops", AT_COPY_BANDWIDTH),
    Cause("ops/.*/small", "Other small ops", "Checking the arguments and choosing a kernel, in Python"),
    Cause(
        "shapes/scatter_add",
        "`scatter_add` on awkward shapes",
        "It uses no float atomics, and views are usually copied first",
    ),
    Cause(
        "shapes/.*/SparseLinear",
        "`SparseLinear` on little input",
        "A launch and a wait, where thinc stays on the CPU",
    ),
    Cause(
        "shapes/.*/flatten",
        "`flatten` on awkward shapes",
        "Checking that each array is aligned, since a misaligned read would end the CUDA context",
    ),
    Cause("shapes/products", "Matrix products", "Not profiled. Large ones are cuBLAS's on both sides"),
    Cause("shapes/", "Other awkward shapes", "Not profiled"),
]
