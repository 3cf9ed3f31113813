"""The likelihood of compiled.R in JAX: its value and gradient in f64, from and to NumPy."""
import jax
import jax.numpy as jnp
import numpy as np

from peers import report

jax.config.update("jax_enable_x64", True)
rng = np.random.default_rng(1)


def regression(rows: int) -> None:
    x, y = jnp.asarray(rng.normal(size=(rows, 10))), jnp.asarray(rng.integers(2, size=rows) * 1.0)

    def cost(beta: jax.Array) -> jax.Array:
        eta = x @ beta
        return jnp.sum(jnp.log1p(jnp.exp(eta)) - y * eta)

    both, beta = jax.jit(jax.value_and_grad(cost)), np.full(10, 0.1)
    report("jax", "cpu", f"regression-{rows}", lambda: [np.asarray(part) for part in both(beta)])


regression(1000)
regression(100_000)
