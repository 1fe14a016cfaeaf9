from fusion.conftest import device, on_cpu_before_and_after, unfused

__all__ = ["device", "on_cpu_before_and_after", "unfused"]
