"""From scores and checks to a verdict, which the terminal, the JSON and the page all give."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from msan.evaluation.naming import bands_in_words
from msan.evaluation.scores import BandScores, Outcome, Scored, Scores, Verdict

NOTICEABLE = 0.1  # dB
NOTICEABLE_ANGLE = 0.02  # as a share of bicubic's
RINGING = 0.16  # overshoot. On four true pairs, blurs that helped gave up to 0.13, and those that harmed 0.19 or more
TOO_FEW = "there are too few valid, varying pixels"

HEADLINES: dict[Outcome, str] = {
    "helped": "msan helped",
    "mixed": "msan helped only in part",
    "no difference": "msan made next to no difference",
    "harmed": "msan did not bring the values closer",
}


@dataclass(frozen=True)
class Trial:
    """Of the bands of one pixel size."""

    scores: dict[str, Scores]
    untested: dict[int, str]  # by band: why its scores say nothing of the real run
    agreement: float | None  # dB over bicubic, against a finer band


def on_restoration(trials: Sequence[Trial]) -> Verdict:
    gains: dict[str, float] = {}
    leads: list[float] = []  # over the bundled model
    untested: dict[str, list[str]] = defaultdict(list)
    for trial in trials:
        for n, band in enumerate(trial.scores["model"].bands):
            if band.band in trial.untested or (gain := gain_of(band, trial.scores["bicubic"].bands[n])) is None:
                untested[trial.untested.get(band.band, TOO_FEW)].append(band.name)
                continue
            gains[band.name] = gain
            if "bundled" in trial.scores:
                leads.append(gain_of(band, trial.scores["bundled"].bands[n]) or 0)

    faults = [fault for trial in trials for fault in _faults(trial)]
    notes = [f"Not tested on {bands_in_words(names)}: {reason}." for reason, names in untested.items()]
    notes += [_agreement(trial) for trial in trials if trial.agreement is not None and trial.agreement > -NOTICEABLE]
    if not gains:
        return Verdict(outcome="not tested", headline="msan could not be tested here.", reasons=faults + notes)

    gain, worst = fmean(gains.values()), min(gains, key=gains.__getitem__)
    if len(gains) > 1 and gains[worst] <= -NOTICEABLE:
        faults.insert(0, f"Band {worst} is worse than bicubic: {gains[worst]:+.2f} dB.")
    elif len(gains) > 1:
        notes.insert(0, f"Band {worst} gains least: {gains[worst]:+.2f} dB.")
    if leads:
        notes.insert(0, f"Against the bundled model: {fmean(leads):+.2f} dB.")
    outcome = _outcome(gain, bool(faults))
    headline = f"{HEADLINES[outcome]}: {gain:+.2f} dB against bicubic"
    if outcome != "no difference":
        headline += f", an error {abs(1 - 10 ** (-gain / 20)):.0%} {'smaller' if gain > 0 else 'larger'}"
    if untested:
        headline += f", on {len(gains)} of {len(gains) + sum(map(len, untested.values()))} bands"
    return Verdict(outcome=outcome, gain=gain, headline=f"{headline}.", reasons=faults + notes)


def on_comparison(scores: Scores) -> Verdict:
    if scores.psnr is None:
        return Verdict(outcome="not tested", headline=f"The result could not be scored: {TOO_FEW}.")
    psnrs = {band.name: band.psnr for band in scores.bands if band.psnr is not None}
    worst = [f"Band {name} matches least: {psnrs[name]:.2f} dB." for name in sorted(psnrs, key=psnrs.__getitem__)[:1]]
    headline = f"The result matches the reference to {scores.psnr:.2f} dB PSNR."
    return Verdict(outcome="compared", headline=headline, reasons=worst if len(psnrs) > 1 else [])


def on_all(sources: Sequence[Scored], mean: dict[str, Scores], errors: Sequence[str]) -> Verdict:
    """A source that could not be read has only its error."""
    if len(sources) == 1 and not errors:
        return sources[0].verdict
    counts = Counter(source.verdict.outcome for source in sources)
    tally = [f"{outcome} {count}" for outcome, count in counts.most_common()] + [f"failed {len(errors)}"] * bool(errors)
    reasons, total = [f"Sources: {', '.join(tally)}."], len(sources) + len(errors)
    if counts["compared"]:
        return on_comparison(mean["result"]).model_copy(update={"reasons": reasons})
    if not (gains := [source.verdict.gain for source in sources if source.verdict.gain is not None]):
        return Verdict(outcome="not tested", headline=f"None of the {total} sources could be scored.", reasons=reasons)
    gain = fmean(gains)
    headline = f"msan helped on {counts['helped']} of {total} sources: {gain:+.2f} dB against bicubic on average."
    outcome = _outcome(gain, bool(counts["mixed"] or counts["harmed"]))
    return Verdict(outcome=outcome, gain=gain, headline=headline, reasons=reasons)


def gain_of(ours: BandScores, theirs: BandScores) -> float | None:
    if ours.psnr is None or theirs.psnr is None:
        return None
    return 0 if ours.psnr == theirs.psnr else ours.psnr - theirs.psnr  # both may be infinite


def _outcome(gain: float, has_faults: bool) -> Outcome:
    if gain <= -NOTICEABLE or (has_faults and gain < 0):
        return "harmed"
    return "mixed" if has_faults else "helped" if gain >= NOTICEABLE else "no difference"


def _faults(trial: Trial) -> list[str]:
    """What a gain in PSNR can hide."""
    model, faults = trial.scores["model"], []
    ours, plain = model.spectral_angle, trial.scores["bicubic"].spectral_angle
    if ours and plain and not trial.untested and round(ours, 2) > round(plain * (1 + NOTICEABLE_ANGLE), 2):
        faults.append(f"The spectral angle grew from {plain:.2f}° to {ours:.2f}°, so band ratios are less accurate.")
    if ringing := {band.name: band.overshoot for band in model.bands if band.overshoot and band.overshoot > RINGING}:
        faults.append(
            f"The real result rings in {bands_in_words(list(ringing))}: it overshoots by up to "
            f"{max(ringing.values()):.0%} of the local range. Try a lower --blur."
        )
    if trial.agreement is not None and trial.agreement <= -NOTICEABLE:
        faults.append(_agreement(trial))
    return faults


def _agreement(trial: Trial) -> str:
    bands = bands_in_words([band.name for band in trial.scores["model"].bands])
    return f"Against a finer band, at the real scale and without guiding: {trial.agreement:+.2f} dB for {bands}."
