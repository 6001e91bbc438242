"""`jax.jit` for code whose speed on a CPU rests on `lax.optimization_barrier`."""

import functools

import jax

# JAX 0.10's CPU compiler drops the barriers before it fuses, and then recomputes each stage for
# every term of the next. JAX takes compiler options on the outermost `jit` only.
staged_jit = functools.partial(
    jax.jit, compiler_options={"xla_disable_hlo_passes": "cse_barrier_expander"}
)
