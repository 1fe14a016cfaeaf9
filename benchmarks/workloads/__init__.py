"""Every workload, by its name. Within a group they run in this order, so the most valuable come first."""

from . import (
    commands,
    components,
    encoder,
    growth,
    languages,
    ops,
    pipelines,
    serving,
    steps,
    tables,
    thinc_models,
    transformers,
)

_MODULES = (
    pipelines,
    tables,
    serving,
    steps,
    transformers,
    commands,
    components,
    languages,
    growth,
    thinc_models,
    encoder,
    ops,
)
WORKLOADS = {workload.name: workload for module in _MODULES for workload in module.WORKLOADS}
