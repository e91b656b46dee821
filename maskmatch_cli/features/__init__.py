"""Pure functions of embeddings. None builds an n-by-n matrix."""
