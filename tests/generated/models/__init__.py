"""Generated thinc models, accelerated against unaccelerated on the same backend."""
