"""What a compiled type is made of. `_nodes.pxd` declares it, and this module gives its two enums to Python."""
