"""Four models in the manner of thinc's tutorials, trained with thinc's own losses and optimizer."""
