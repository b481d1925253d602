"""JAX. Importing this registers it; `registry` does so once the user has imported `jax`."""

import jax

from eltwise import registry
from eltwise.hosts.jax import tracing
from eltwise.hosts.jax.route import ARRAY_TYPES, JaxRoute

registry.CONSTANTS.append((jax.Array, tracing.constant_in))
registry.TRACE_CONTEXTS.append(tracing.explaining_jax_calls)
registry.ROUTES.append((ARRAY_TYPES, JaxRoute()))
