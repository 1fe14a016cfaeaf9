"""Lets the loss objects of thinc take a whole batch at once."""
