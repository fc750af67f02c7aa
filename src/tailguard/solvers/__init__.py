"""Convex solvers that know no reinforcement learning."""

from tailguard.core.compiling import as_one_kernel
from tailguard.solvers.interior import solve_interior
from tailguard.solvers.line import solve_line
from tailguard.solvers.problem import Problem, Solution, Status

__all__ = ["Problem", "Solution", "Status", "solve"]


def solve(problem: Problem) -> Solution:
    """The global optimum of each problem in the batch."""
    size, batch = problem.shape
    if size == 1:
        return solve_line(problem)
    return as_one_kernel(lambda: solve_interior(problem))() if batch == 1 else solve_interior(problem)
