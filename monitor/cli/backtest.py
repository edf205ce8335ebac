"""driftrounds backtest."""

from datetime import UTC, datetime

from monitor.cli.terminal import print_table, progress, say
from monitor.config import Model
from monitor.core.periods import window_name
from monitor.core.words import difference, metric_name
from monitor.jobs.backtest import run_backtest

_POLICIES = {"never": "Never update", "advice": "Follow the advice", "always": "Refit on all rows"}


def show_backtest(model: Model, *, as_json: bool) -> None:
    version = model.versions[0]
    with progress(model.name) as step:
        result = run_backtest(model.name, version, model.schedule.local(datetime.now(UTC)), step)
    if as_json:
        print(result.model_dump_json())
        return
    say(f"{model.name}: {result.criterion} under each policy. Lower is better.\n")
    rows = [(window_name(w.window), w.labelled, w.losses, ", ".join(w.deployed)) for w in result.windows]
    rows.append(("All", sum(w.labelled for w in result.windows), result.losses, ""))
    print_table(
        ["Window", "Labelled", *_POLICIES.values(), "Advice that took effect"],
        ([name, f"{size:,}", *(f"{losses[p]:.4f}" for p in _POLICIES), done] for name, size, losses, done in rows),
        right=["Labelled", *_POLICIES.values()],
    )
    say(f"\nUpdates: {result.updates['advice']} following the advice, {result.updates['always']} refitting always.\n")
    print_table(
        ["Advice less policy (95% CI)", *(_POLICIES[other] for other in result.advice_less)],
        (
            [metric_name(name), *(difference(changes[name], 4) for changes in result.advice_less.values())]
            for name in result.advice_less["never"]
        ),
    )
    if not version.inputs.features:
        say("\nOnly the scores are known, so refitting means recalibrating.")
    elif version.has_stand_ins:
        say("\nThe model itself is not available, so a stand-in is refitted in its place.")
        if result.losses["always"] > result.losses["never"]:
            say("It does worse than the model left alone, so its column does not show what a true refit would gain.")
