"""Fast forms for the two transformer packages. PyTorch is imported only when a pipeline has one of them."""
