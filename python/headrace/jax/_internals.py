"""Every private name of JAX that Headrace uses. One that is gone fails here, by name."""

import jax

from headrace._errors import needs_internals

with needs_internals("jax", jax.__version__):
    from jax._src.distributed import global_state


class KeyValueStore:
    """That of the coordination service. A failed call raises jax.errors.JaxRuntimeError."""

    def __init__(self) -> None:
        with needs_internals("jax", jax.__version__):
            client = global_state.client
            assert client is not None
            self.set = client.key_value_set
            self.wait_for = client.blocking_key_value_get  # Takes milliseconds.
            self.list = client.key_value_dir_get
            self.delete = client.key_value_delete  # Also what is below the key.
