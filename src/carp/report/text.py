"""Results as plain text for a terminal."""

import datetime
import textwrap
from collections.abc import Mapping
from typing import Any

from carp.report.findings import Candidate, Estimate, Findings, Metrics, Optimisation, PoolReport


def summarise(findings: Findings) -> str:
    lines = [_row("Program", findings.program)]
    if findings.pool:
        lines.append(_row("Demos", describe_pool(findings.pool)))
    if findings.optimisation:
        lines.append(_row("Prompt", describe_optimisation(findings.optimisation)))
    if findings.dollars:
        lines.append(_row("Spent", f"${findings.dollars:,.4f}"))
    if findings.metrics:
        lines.append(describe_metrics(findings.metrics, findings.scored_on))
    else:
        lines.append(_row("Accuracy", "not measured; pass labelled rows with --test"))
    if findings.candidates:
        lines += ["", f"  {'On held-out rows':<29} {'LM share':>8} {'Accuracy':>9}   Gain (95% interval)"]
        lines += map(_candidate, findings.candidates)
    for title, cases in {"An example": findings.examples, "CARP on a hard row": findings.reasoned}.items():
        if cases:
            lines += ["", title, describe_prediction(cases[0].text, cases[0].prediction)]
    return "\n".join([f"Compiled {findings.task} in {findings.seconds:.0f} s", "", *lines])


def describe_pool(pool: PoolReport) -> str:
    faults = "; ".join(f"{fault}: {count}" for fault, count in pool.faults.items())
    counts = f"{pool.demos} with clues and reasoning, {pool.repaired} repaired, {pool.left_out} left out"
    return counts + f" ({faults})" * bool(faults)


def describe_optimisation(found: Optimisation) -> str:
    if not found.after:
        return f"{found.optimizer} proposed nothing usable, so the instruction is unchanged"
    change = "{:.1%} to {:.1%} on {} unseen rows (gain {:+.1%} to {:+.1%})".format(
        *found.accuracy, found.rows, *found.gain_interval
    )
    return (
        f"{found.optimizer}'s instruction took accuracy from {change}, so it is {'kept' if found.kept else 'dropped'}"
    )


def describe_estimate(estimate: Estimate) -> str:
    dollars = "not known: give --price IN,OUT" if estimate.dollars is None else f"${estimate.dollars:,.4f}"
    if estimate.most_dollars:
        dollars += f", or up to ${estimate.most_dollars:,.4f} if the LM helps wherever it is tried"
    lines = {
        "Requests": f"{estimate.requests:,}",
        "Tokens": f"{estimate.prompt_tokens:,} in prompts, {estimate.completion_tokens:,} in answers",
        "Cost": dollars,
        "Time": f"{datetime.timedelta(seconds=round(estimate.seconds))}, unless a rate limit slows it",
    }
    return "\n".join(
        [f"An estimate for {estimate.basis}. Nothing was paid for.", *map(_row, lines, lines.values(), strict=True)]
    )


def describe_metrics(metrics: Metrics, scored_on: str = "rows") -> str:
    low, high = metrics.accuracy_interval
    lines = {
        "Accuracy": f"{metrics.accuracy:.1%} on {metrics.rows:,} {scored_on} (95% interval {low:.1%} to {high:.1%})",
        "Macro F1": f"{metrics.macro_f1:.1%}",
        "LM use": f"{metrics.lm_share:.0%} of rows, {metrics.prompt_tokens / metrics.rows:,.0f} prompt tokens a row",
    }
    if metrics.micro_f1 is not None:
        lines["Micro F1"] = f"{metrics.micro_f1:.1%}"
    if spread := metrics.templates:
        lines["Templates"] = f"{spread.mean:.1%} ± {spread.deviation:.1%} with each of {len(spread.accuracy)} alone"
    if metrics.answered_accuracy is not None:
        lines["Answered"] = f"{metrics.answered_accuracy:.1%} right among the rows that got a label"
    if metrics.in_scope_accuracy is not None:
        lines["In scope"] = f"{metrics.in_scope_accuracy:.1%} right"
        lines["Others"] = f"{metrics.out_of_scope_abstained:.1%} abstained"
    if missing := {status: count for status, count in metrics.statuses.items() if status != "ok"}:
        lines["No label"] = ", ".join(f"{count} {status}" for status, count in missing.items())
    return "\n".join(_row(*line) for line in lines.items())


def describe_prediction(text: str, prediction: Mapping[str, Any]) -> str:
    answered = prediction["status"] == "ok"
    lines = {
        "Text": textwrap.shorten(text[:2000], 300, placeholder=" …"),
        "Label": f"{prediction['label']} ({prediction['confidence']:.0%}, decided by {prediction['decided_by']})"
        if answered
        else f"none ({prediction['status']})",
        "Detail": prediction["detail"],
        "Keywords" if prediction["keywords"] else "Clues": "; ".join(prediction["clues"]),
        "Reasoning": prediction["reasoning"] + " (Written after the decision.)" * prediction["explained_afterwards"],
    }
    precedents = [_row("Precedent", f"[{p['label']}] {p['text'][:160]}") for p in prediction["precedents"][:2]]
    return "\n".join([_row(*line) for line in lines.items() if line[1]] + precedents)


def _candidate(candidate: Candidate) -> str:
    gain = "{:+.1%} to {:+.1%}".format(*candidate.gain_interval) * bool(candidate.lm_share)
    mark = ">" if candidate.chosen else " "
    return f"  {mark} {candidate.name:<27} {candidate.lm_share:>8.0%} {candidate.accuracy:>9.1%}   {gain}".rstrip()


def _row(name: str, value: str) -> str:
    """Control characters in a user's text must not reach the terminal."""
    printable = "".join(character if character.isprintable() else " " for character in value)
    return textwrap.fill(printable, 100, initial_indent=f"  {name:<10} ", subsequent_indent=" " * 13)
