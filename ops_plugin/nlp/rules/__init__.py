"""The fast forms that need no card: the tokenizer, rulers, sentencizer and lemmatizer."""
