"""The fast forms that need no card: the rulers, sentencizer and lemmatizer."""
