"""Every rebinding, private name and source digest of thinc, spaCy and the transformer packages."""
