"""Private: runs a tree of thinc's layers as a few fused steps."""
