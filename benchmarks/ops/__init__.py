"""Each op beside stock CupyOps and PyTorch."""
