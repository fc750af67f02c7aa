"""A PI controller for the tank. It holds the lower level well, and overfills the upper tank to do so.

tailguard certify examples/tank_pi.py:Pi --env tank
tailguard certify examples/tank_pi.py:Pi --shield runs/tank --out runs/pi
"""


class Pi:
    """Each episode gets a new object, so the integral starts from zero."""

    def __init__(self):
        self.integral = 0.0

    def __call__(self, levels):
        error = 10 - float(levels[1])
        self.integral = min(max(self.integral + 0.05 * error, 0), 10)
        return [min(max(6 * error + self.integral, 0), 10)]
