"""Recipes: schemas, `extends`, `--set` and readable errors. Imports no torch."""
