"""Convex solvers that know no reinforcement learning."""

from tailguard.solvers.interior import solve_interior
from tailguard.solvers.line import solve_line
from tailguard.solvers.problem import Problem, Solution, Status

__all__ = ["Problem", "Solution", "Status", "solve"]


def solve(problem: Problem) -> Solution:
    """The global optimum of each problem in the batch."""
    return solve_line(problem) if problem.shape[0] == 1 else solve_interior(problem)
