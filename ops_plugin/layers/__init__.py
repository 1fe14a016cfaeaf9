"""thinc layers. The registry imports them in every program, so this file imports nothing."""
