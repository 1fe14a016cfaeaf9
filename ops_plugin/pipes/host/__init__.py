"""The fast forms of what has no model: the tokenizer, rulers, sentencizer and lemmatizer. They need no card."""
