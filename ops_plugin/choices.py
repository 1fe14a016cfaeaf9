"""The values that `device` and `precision` take. A command can check them before it imports thinc."""

DEVICES = ("auto", "gpu", "emulator")
PRECISIONS = ("float32", "tf32", "float16", "bfloat16")
