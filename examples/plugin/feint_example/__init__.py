"""An example plug-in: an attack, a network and a data format."""
