"""An audit: a sweep in which one detector meets each attack and each kind of new human."""
