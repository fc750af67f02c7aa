import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize

from tailguard.core.compiling import jit
from tailguard.solvers import Problem, Status, solve
from tailguard.solvers.conjugate import conjugate_gradients
from tailguard.solvers.problem import HARD

BATCH = 12


def random_functions(rng, size, count):
    """Sums of smooth ridges: `functions(x, xp)` gives `count` rows over a batch."""
    directions = rng.normal(0, 2, (count, 12, size)).astype(np.float32)
    shifts, slopes = rng.normal(size=(count, 12, BATCH)), rng.normal(0, 1.5, (count, size, BATCH))
    levels = rng.uniform(-3, 0, (count, BATCH))

    def functions(x, xp, lanes=slice(None)):
        ridges = [xp.sqrt((directions[i] @ x + shifts[i][:, lanes]) ** 2 + 1).mean(0) for i in range(count)]
        return [ridge + (slopes[i][:, lanes] * x).sum(0) + levels[i][lanes] for i, ridge in enumerate(ridges)]

    return functions


def slsqp(functions, size, objectives, penalties):
    """The least objective that SciPy finds, in float64, on the smooth form with slack variables."""

    def room(z):
        return np.r_[np.full(objectives, z[size]), z[size + 1 :]] - functions(z[:size])

    costs = np.r_[np.zeros(size), 1, penalties]
    bounds = [(-1, 1)] * size + [(None, None)] + [(0, None)] * len(penalties)
    start = np.r_[np.zeros(size), np.full(1 + len(penalties), 10.0)]
    best = optimize.minimize(
        lambda z: costs @ z,
        start,
        jac=lambda z: costs,
        method="SLSQP",
        bounds=bounds,
        constraints={"type": "ineq", "fun": room},
        options={"ftol": 1e-12, "maxiter": 500},
    ).x[:size]
    return true_objective(functions(best), objectives, penalties)


def true_objective(values, objectives, penalties):
    return values[:objectives].max() + np.maximum(values[objectives:], 0) @ penalties


@pytest.mark.parametrize(
    ("size", "objectives", "penalties"),
    [(1, 1, [10]), (1, 2, [3, 0.5]), (2, 1, [10]), (6, 2, [10, 0.3]), (17, 1, [10]), (3, 1, [])],
)
def test_the_optimum_matches_slsqp_and_the_gap_is_a_true_bound(size, objectives, penalties):
    functions = random_functions(np.random.default_rng(size), size, objectives + len(penalties))
    solution = jit(lambda: solve(Problem(lambda x: functions(x, jnp), penalties, (size, BATCH))))()
    assert (np.abs(solution.point) <= 1).all()
    assert (solution.status != Status.UNFINISHED).all()
    for lane in range(BATCH):

        def one(x, lane=lane):
            return np.ravel(functions(np.asarray(x, float)[:, None], np, [lane]))

        best = slsqp(one, size, objectives, np.array(penalties))
        ours = true_objective(one(solution.point[:, lane]), objectives, np.array(penalties))
        assert ours - best <= 1e-4 * max(abs(best), 1)
        assert ours - best <= solution.gap[lane]


@pytest.mark.parametrize("size", [1, 3])
def test_projection_on_a_ball_gives_the_known_point_multiplier_and_status(size):
    radii_squared = np.array([0.25, 9, -1], np.float32)

    def functions(x):
        return [jnp.sum((x - 0.9) ** 2, 0) / 2, jnp.sum(x**2, 0) - radii_squared]

    solution = jit(lambda: solve(Problem(functions, [HARD], (size, 3))))()
    edge = 0.5 / np.sqrt(size)
    np.testing.assert_allclose(solution.point[0], [edge, 0.9, 0], atol=2e-3)
    assert solution.multipliers[0][0] == pytest.approx((0.9 - edge) / (2 * edge), rel=1e-2)
    assert solution.status.tolist() == [Status.OPTIMAL, Status.OPTIMAL, Status.VIOLATED]


def test_conjugate_gradients_solve_a_linear_system():
    rng = np.random.default_rng(0)
    root, right = rng.normal(size=(5, 5)), rng.normal(size=5)
    matrix = root @ root.T + np.eye(5)
    found = jax.jit(lambda b: conjugate_gradients(lambda x: matrix @ x, b, 8))(right)
    np.testing.assert_allclose(found, np.linalg.solve(matrix, right), atol=1e-4)
