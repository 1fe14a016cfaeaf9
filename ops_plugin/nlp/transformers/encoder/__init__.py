"""A BERT-like encoder that runs on spans packed end to end, with the weights of the user's own module."""
