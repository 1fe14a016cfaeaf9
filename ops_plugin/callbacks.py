"""The callbacks that a spaCy config can name. setup.cfg registers them.

Programs that never use the plugin import this, so each callback imports its work when it runs.
"""

from collections.abc import Callable

from spacy.language import Language
from thinc.api import Config, get_current_ops, set_gpu_allocator


def create_activate_callback(
    device: str = "auto", gpu_id: int | None = None
) -> Callable[[type[Language]], type[Language]]:
    """`ops_plugin.activate.v1`, for `[nlp.before_creation]`. The arguments are those of `activate`."""

    def before_creation(language: type[Language]) -> type[Language]:
        from .activation import activate
        from .upstream.config_hooks import on_pipeline_config

        if isinstance(language, Language):
            raise ValueError(
                "ops_plugin.activate.v1 belongs in [nlp.before_creation]: "
                "it has to run before the pipeline is built"
            )
        activate(device, gpu_id)
        # spaCy applies the allocator only under --gpu-id, and does not show this hook the config.
        on_pipeline_config(_apply_gpu_allocator)
        return language

    return before_creation


def create_accelerate_callback(
    precision: str = "float32", host_tensors: bool = False
) -> Callable[[Language], Language]:
    """`ops_plugin.accelerate.v1`, for `[nlp.after_pipeline_creation]`. See `accelerate`."""

    def after_pipeline_creation(nlp: Language) -> Language:
        from .acceleration import accelerate

        if not isinstance(nlp, Language):
            raise ValueError("ops_plugin.accelerate.v1 belongs in [nlp.after_pipeline_creation]")
        return accelerate(nlp, precision=precision, host_tensors=host_tensors)

    return after_pipeline_creation


def create_remove_hooks_callback() -> Callable[[Language], Language]:
    """`ops_plugin.remove_hooks.v1`, for `[training.before_to_disk]`. What is saved then loads anywhere."""
    return remove_hooks


def is_our_hook(setting: object) -> bool:
    return isinstance(setting, dict) and str(setting.get("@callbacks")).startswith("ops_plugin.")


def remove_hooks(nlp: Language) -> Language:
    config = nlp.config
    for section in (config["nlp"], config["training"]):
        section.update({name: None for name, setting in section.items() if is_our_hook(setting)})
    return nlp


def without_activation(config: Config) -> Config:
    if is_our_hook(config.get("nlp", {}).get("before_creation")):
        config = Config(config).copy()
        config["nlp"]["before_creation"] = None
    return config


def _apply_gpu_allocator(config: Config) -> None:
    if get_current_ops().device_type != "gpu":
        return
    allocator = Config(config).interpolate().get("training", {}).get("gpu_allocator")
    if allocator:
        set_gpu_allocator(allocator)
