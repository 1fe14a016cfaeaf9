"""Every case, under the title of its table."""

from . import activation_cases, cases, norm_cases, training_cases, transform_cases

FAMILIES = {
    "Activations": [*cases.ACTIVATION_CASES, *activation_cases.ACTIVATION_CASES],
    "Windows, maxout and reductions": cases.ROW_CASES,
    "Padding, hashing and tables": cases.TABLE_CASES,
    "Softmax and dropout": activation_cases.SOFTMAX_CASES,
    "Norms": norm_cases.NORM_CASES,
    "Transforms": transform_cases.TRANSFORM_CASES,
    "Batching, the optimizer and the LSTM": training_cases.TRAINING_CASES,
}
CASES = [case for family in FAMILIES.values() for case in family]
