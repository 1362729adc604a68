"""Frozen dataclasses that JAX can trace."""

import dataclasses
from typing import Any, dataclass_transform

import jax


def static(**kwargs: Any) -> Any:
    """Declares a field that is part of the compiled program, not an array."""
    return dataclasses.field(metadata={"static": True}, **kwargs)


@dataclass_transform(frozen_default=True, field_specifiers=(static,))
def pytree[T](cls: type[T]) -> type[T]:
    """Makes `cls` a frozen dataclass whose fields are leaves unless `static`."""
    fields = dataclasses.fields(dataclasses.dataclass(frozen=True)(cls))  # type: ignore[arg-type]
    statics = [field.name for field in fields if field.metadata.get("static")]
    leaves = [field.name for field in fields if field.name not in statics]

    # Under `register_dataclass`, jax 0.12 takes two classes of one shape for the same structure,
    # and `jit` now and then runs one's program for the other. So the class joins the static data.
    def flatten(node: T) -> tuple[list[tuple[Any, Any]], tuple[Any, ...]]:
        children = [(jax.tree_util.GetAttrKey(name), getattr(node, name)) for name in leaves]
        return children, (cls, *(getattr(node, name) for name in statics))

    def unflatten(data: tuple[Any, ...], children: Any) -> T:
        _, *static_values = data
        return cls(**dict(zip([*statics, *leaves], [*static_values, *children], strict=True)))

    jax.tree_util.register_pytree_with_keys(cls, flatten, unflatten)
    return cls
