"""Every use of the private names of the two transformer packages, and of the shims that they use."""

from typing import Any

from thinc.api import Model

from ...upstream import thinc_internals

_ALL_LAYER_OUTPUTS = "_all_layer_outputs"


def module_of(wrapper: Model) -> Any:
    """None for a Hugging Face model that has not been loaded yet."""
    return thinc_internals.module_of(wrapper.shims[0])


def uses_mixed_precision(wrapper: Model) -> bool:
    shim: Any = wrapper.shims[0]
    return bool(shim._mixed_precision)


def gives_all_layers(wrapper: Model) -> bool:
    return bool(wrapper.attrs[_ALL_LAYER_OUTPUTS])


def install_extensions(package_module: Any) -> None:
    package_module._install_extensions()


def pass_on_choice_of_layers(component: Any) -> None:
    component._set_model_all_layer_outputs(component.all_layer_outputs)


def has_own_converters(wrapper: Model, home: str) -> bool:
    """Whether the wrapper still converts its input and output with the functions of this Python module."""
    converters = wrapper.attrs.get("convert_inputs"), wrapper.attrs.get("convert_outputs")
    return all(getattr(getattr(each, "func", each), "__module__", None) == home for each in converters)
