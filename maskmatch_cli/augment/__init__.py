"""Batched augmentation on the images' device. Every random choice arrives as a uniform draw in [0, 1)."""
