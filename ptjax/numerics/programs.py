"""`jax.jit` for the programs that drivers call from the host, which no other `jit` may enclose."""

from functools import partial

import jax

# Their loops are long runs of exponentials, which take half as long on 512-bit vectors. A processor
# that has none ignores the preference.
program = partial(jax.jit, compiler_options={"xla_cpu_prefer_vector_width": 512})
