"""The one training loop, and inference. It knows no method by name."""
