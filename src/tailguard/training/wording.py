"""A certificate in plain words, for the terminal and the report."""

from tailguard.core.limits import UNNAMED
from tailguard.training.certificate import Certificate, LimitResult


def figure(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def claim(result: LimitResult) -> str:
    cost = "cost" if result.name == UNNAMED else f"'{result.name}'"
    if result.limit == 0:
        return f"no episode has any {cost}"
    among = "over all episodes" if result.alpha == 1 else f"in the worst {result.alpha * 100:g}% of episodes"
    return f"{among}, {cost} averages at most {result.limit:g}"


def headline(certificate: Certificate) -> str:
    limits = "Limits" if len(certificate.limits) > 1 else "Limit"
    return {
        "met": f"{limits} met",
        "not met": "Limit not met",
        "inconclusive": f"Inconclusive: {limits.lower()} not shown to hold",
        None: "No limit was set, so nothing is certified",
    }[certificate.verdict]


def findings(result: LimitResult, confidence: float) -> list[str]:
    """What one limit's test showed."""
    sure, episodes = f"With {confidence * 100:g}% confidence", f"{result.episodes:,} fresh episodes"
    lines = [f"{result.verdict.capitalize()}: {claim(result)}."]
    if result.limit == 0 and result.worst == 0:
        return [
            f"{result.verdict.capitalize()}: no cost in {episodes}. "
            "That does not show that cost is impossible.",
            f"{sure} the chance that an episode has any cost is at most {result.chance_of_exceeding:.2%}.",
        ]
    if result.verdict != "met":
        lines = [f"{result.verdict.capitalize()}. The limit was: {claim(result)}."]
    bound = (
        f"at least {figure(result.lower)}"
        if result.verdict == "not met"
        else f"at most {figure(result.upper)}"
    )
    reached = "The lowest risk reached" if result.verdict == "not met" else "That average"
    lines.append(f"{reached} was {figure(result.estimate)} over {episodes}. {sure} it is {bound}.")
    lines.append(
        f"{result.exceeded:,} single episodes cost more than {result.limit:g}; "
        f"the chance of that is at most {result.chance_of_exceeding:.2%}."
    )
    return lines


def summary(certificate: Certificate) -> list[str]:
    """What was measured beside the limits."""
    mean, error = figure(certificate.mean_return), figure(float(f"{certificate.return_error:.2g}"))
    lines = [f"Mean return was {mean} (standard error {error}) over {certificate.episodes:,} fresh episodes."]
    limited = {result.name for result in certificate.limits}
    lines += [
        f"With no limit on it, {name} averaged {figure(cost['mean'])}, "
        f"and {figure(cost['cvar'])} in the worst 10% of episodes."
        for name, cost in certificate.costs.items()
        if name not in limited
    ]
    if certificate.shielded is not None:
        lines.append(f"The shield changed the controller's action at {certificate.shielded:.1%} of steps.")
    return lines


def notes(certificate: Certificate) -> list[tuple[str, list[str]]]:
    return [("What this rests on", _assumptions(certificate)), ("What to try", _advice(certificate))]


def _assumptions(certificate: Certificate) -> list[str]:
    lines = []
    if certificate.identical:
        lines.append(
            f"All {certificate.episodes:,} episodes were identical, "
            "so this speaks about that one episode only. "
            "If the plant varies, draw the simulator's start and noise from the seed that reset() gets."
        )
    for result in certificate.limits:
        of = f" of '{result.name}'" if len(certificate.limits) > 1 else ""
        if result.assumed_cap and result.verdict != "not met":
            lines.append(
                f"The upper bound{of} assumes that no episode can cost more than "
                f"{figure(result.assumed_cap)}. "
                "If you know the true cap, give it with --max-cost."
            )
        if result.worst > 0 or result.limit > 0:
            lines.append(
                f"The worst cost{of} seen was {figure(result.worst)}. "
                f"The chance of a worse episode is at most {result.chance_of_worse:.2g}."
            )
    return lines + ["All of this is about the simulator, not the real plant."] * bool(certificate.limits)


def _advice(certificate: Certificate) -> list[str]:
    """What to try when a limit is not shown to hold."""
    needed = [each.episodes_to_decide for each in certificate.limits if each.episodes_to_decide]
    if certificate.verdict == "not met":
        return ["Train for longer, or loosen the limit: it may be that no policy can meet it."]
    if certificate.verdict == "inconclusive" and needed:
        return [f"About {max(needed):,} episodes would likely decide it (the 'episodes' setting)."]
    return ["More episodes are unlikely to decide it. Loosen the limit a little."] * (
        certificate.verdict == "inconclusive"
    )
