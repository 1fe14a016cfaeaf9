"""The entity linker: the contexts of its entities, and the choice among their candidates."""
