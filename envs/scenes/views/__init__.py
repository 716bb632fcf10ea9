"""How a scene is drawn: its cameras, its domains, and what is left out."""
