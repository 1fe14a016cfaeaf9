from fusion.conftest import on_cpu_before_and_after, unfused

__all__ = ["on_cpu_before_and_after", "unfused"]
