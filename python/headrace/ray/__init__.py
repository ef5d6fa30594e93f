"""Headrace's image loader as a source and a stage of Ray Data."""

from headrace._errors import needs_extra

with needs_extra("ray"):
    from headrace.ray._read import read_images
    from headrace.ray._stage import load_images

__all__ = ["load_images", "read_images"]
