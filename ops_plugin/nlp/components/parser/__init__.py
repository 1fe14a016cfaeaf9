"""The dependency parser and the entity recognizer, which are both transition systems."""
