"""Why the plugin loses, or gains little, where the results say that it does."""

from typing import NamedTuple


class Cause(NamedTuple):
    """It covers the figures whose "workload: figure" matches the regular expression `rows` from its start."""

    rows: str
    place: str
    reason: str


AT_COPY_BANDWIDTH = "Both sides run at the card's copy bandwidth"
READING_ARRAYS = "Reading each array's shape, dtype, layout and address in Python"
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
        "transformers/spacy-transformers.*MiB",
        "spacy-transformers",
        "Stock is timed on the last part of the text, and the plugin also gets a batch that is 8% larger",
    ),
    Cause(
        "thinc/CNN tagger: ms",
        "A CNN tagger in plain thinc",
        "Python takes most of a step. The model of thinc takes and gives lists, and that of PyTorch does not",
    ),
    Cause(
        "thinc/.*: score",
        "Scores of thinc models",
        "The plugin scores as thinc does. PyTorch has its own Adam",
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
        "ops/.*scatter_add/small",
        "Small `scatter_add`",
        "It waits to check the ids, and uses no float atomics",
    ),
    Cause("ops/.*flatten", "`flatten`", READING_ARRAYS),
    Cause("ops/activations/.*/small", "Small activations", "Checking the arguments in Python"),
    Cause("ops/activations/.*/(large|f16)", "Large activations", AT_COPY_BANDWIDTH),
    Cause("ops/.*/(softmax|update_averages)/(large|n96)", "Other large ops", AT_COPY_BANDWIDTH),
    Cause("ops/.*/small", "Other small ops", "Checking the arguments in Python"),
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
    Cause("shapes/.*/(flatten|list2array|list2ragged)", "Joining lists", READING_ARRAYS),
    Cause(
        "shapes/(lists-and-padding|layers-on-lists/(ragged2list|with_)|embedding-layers/with_array.*/1,000)",
        "Splitting into lists",
        "Both sides spend their time making a view for each array, and the plugin also checks the list",
    ),
    Cause(
        r"shapes/.*/(with_array\()?Embed",
        "`Embed`",
        "It waits to check the ids, where thinc lets them wrap around",
    ),
    Cause(
        "shapes/products",
        "Matrix products",
        "All but small float32 ones are cuBLAS's on both sides, after more checks in Python",
    ),
    Cause(
        r"shapes/.*/(LayerNorm.*/one wide row|.*\+norm.*/wide output)",
        "Very wide norms",
        "The rows are too wide to fuse, so thinc's own layer runs",
    ),
    Cause(
        r"shapes/.*\.(predict|train)/",
        "Single layers",
        "Checking the input and the weights in Python, with too few launches to save",
    ),
    Cause(
        "shapes/",
        "Other awkward shapes",
        "Checks of the arguments that thinc does not make",
    ),
]
