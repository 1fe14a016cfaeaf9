"""Every layer that thinc or the plugin registers is fused, or docs/thinc.md says why not."""

import re
from pathlib import Path

import pytest
from thinc.api import registry

from ops_plugin.fusion.fusing import THINC_RULES

MANUAL = (Path(__file__).parents[2] / "docs" / "thinc.md").read_text()
# These only put other layers together.
MADE_OF_OTHERS = {"clone"}
# Other packages add layers to the registry when they are imported.
NAMES = sorted(
    name
    for name, make in registry.layers.get_all().items()
    if make.__module__.startswith(("thinc.", "ops_plugin."))
)


def names_in_table(heading):
    table = MANUAL.partition(f"\n| {heading} |")[2].partition("\n\n")[0]
    return set(re.findall(r"`(\w+)`", table))


def is_fused(constructor):
    """Each layer's forward function is in the module of its constructor. PyTorch's LSTM is beside thinc's."""
    if constructor.__name__ == "PyTorchLSTM":
        return False
    return constructor.__name__ in MADE_OF_OTHERS or any(
        getattr(forward, "__module__", None) == constructor.__module__ and not isinstance(rule, str)
        for forward, rule in THINC_RULES.items()
    )


@pytest.mark.parametrize("name", NAMES)
def test_a_layer_is_fused_or_has_a_reason(name):
    constructor = registry.layers.get(name)
    short_name = name.removeprefix("ops_plugin.").partition(".")[0]
    reasons = MANUAL.partition("\n| Not fused |")[2].partition("\n\n")[0]
    has_reason = any(f"`{short_name}`" in row.split("|")[1] for row in reasons.splitlines()[2:])
    assert has_reason != is_fused(constructor)
    assert has_reason or short_name in names_in_table("Fused")
