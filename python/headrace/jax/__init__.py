"""Loading checkpoints into JAX arrays."""

from headrace._errors import needs_extra

with needs_extra("jax"):
    from headrace._load import LoadStats
    from headrace.jax._load import load

__all__ = ["LoadStats", "load"]
