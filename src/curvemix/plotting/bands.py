"""Draw estimated curves with their bands, and mark the times at which tests find an effect."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np
import pandas as pd

from curvemix.plotting.panels import add_legend, label_y, panels
from curvemix.plotting.style import AS_TEXT, Colors, Handle, Style, Where, pick

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.typing import ColorType

Stretches = Sequence[tuple[float, float]]
Band = Literal["simultaneous", "pointwise"]

SOMEWHERE = "An effect somewhere"
# A band that explodes leaves a panel of ratios here.
_MOST_DECADES = 6
# Beyond the pairs of four conditions, their bars would crowd out the curves.
_MOST_BARS = 6
_LIMITS = {"simultaneous": ["band_lower", "band_upper"], "pointwise": ["lower", "upper"]}


class Findings(NamedTuple):
    """Stretches with an effect at every time, and those with one somewhere."""

    throughout: Stretches = ()
    somewhere: Stretches = ()


@dataclass(frozen=True, eq=False)
class Estimate:
    """One curve's panel. `rows` has the columns of a coefficient table."""

    title: str
    rows: pd.DataFrame
    label: str
    findings: Findings | None = None
    null: float = 0.0
    """The value of no effect."""
    is_mean: bool = False
    ratio: bool = False


@dataclass(frozen=True, eq=False)
class Overlay:
    """A panel with the rows of each condition, and the findings for each pair of their names."""

    title: str
    conditions: Mapping[str, pd.DataFrame]
    label: str
    pairs: Mapping[tuple[str, str], Findings] = field(default_factory=dict)


def plot_estimates(
    estimates: Sequence[Estimate], time: str, level: float, ax: Where, colors: Colors
) -> Figure:
    """One panel per curve, with both of its bands, and a bar beneath each significant stretch."""
    colour, accent = pick(colors, ["Estimate", "Significant"])
    figure, axes = panels([each.title for each in estimates], time, ax=ax)
    occasional: dict[str, Handle] = {}
    for own, each in zip(axes, estimates, strict=True):
        label_y(own, each.label)
        t, estimate, claimed = (each.rows[n].to_numpy() for n in ("t", "estimate", "estimable"))
        rows = _claimed(each.rows)
        handles: dict[str, Handle] = {
            "Estimate": own.plot(t, rows["estimate"], c=colour, lw=1.6)[0]
        }
        for band, alpha in ("pointwise", 0.3), ("simultaneous", 0.14):
            handles[f"{100 * level:g}% {band}"] = own.fill_between(
                t, *rows[_LIMITS[band]].to_numpy().T, color=colour, alpha=alpha, lw=0
            )
        if not claimed.all():
            _dot_unclaimed(own, each.rows, "0.5")
            occasional |= shade_unclaimed(own, t, claimed)
        # A mean far from zero would be flattened by a zero line, and is never in doubt.
        if not each.is_mean or rows["band_lower"].min() < each.null < rows["band_upper"].max():
            own.axhline(each.null, color="0.4", lw=0.7, zorder=0)
        own.margins(x=0, y=0.08)
        if not claimed.any():
            own.plot(t, estimate, alpha=0)
        elif each.ratio:
            _ratio_axis(own, rows[claimed])
        else:
            _rein_in(own, rows, _LIMITS["simultaneous"])
        if each.findings is not None:
            occasional |= mark(own, each.findings, 0.025, accent)
    add_legend(figure, handles | dict(sorted(occasional.items(), reverse=True)), ax)
    return figure


def plot_overlays(
    overlays: Sequence[Overlay],
    time: str,
    level: float,
    band: Band | None,
    ax: Where,
    colors: Colors,
) -> Figure:
    """Conditions drawn together, over a bar for each pair that differs."""
    names = list(overlays[0].conditions)
    colours = dict(zip(names, pick(colors, names), strict=True))
    figure, axes = panels([each.title for each in overlays], time, size=(3.6, 3), ax=ax)
    handles: dict[str, Handle] = {}
    occasional: dict[str, Handle] = {}
    frames: dict[str, list[tuple[Axes, dict[str, Findings]]]] = {}
    limits = _LIMITS.get(band or "", [])
    for own, each in zip(axes, overlays, strict=True):
        label_y(own, each.label)
        for name, every in each.conditions.items():
            rows, t = _claimed(every), every["t"]
            handles[name] = line = own.plot(t, rows["estimate"], color=colours[name], lw=1.6)[0]
            if limits:
                shade: Style = {"color": colours[name], "lw": 0}
                shade["alpha"] = 0.28 / np.sqrt(len(names))
                area = own.fill_between(t, *rows[limits].to_numpy().T, **shade)
                handles[name] = area, line
            if not every["estimable"].all():
                occasional["Too few units"] = _dot_unclaimed(own, every, colours[name])
        own.margins(x=0)
        rows = _claimed(pd.concat(each.conditions.values()))
        if rows["estimate"].isna().all():
            own.plot(t, every["estimate"], alpha=0)
        elif limits:
            _rein_in(own, rows, limits)
        frames.setdefault(each.label, []).append((own, _bars(each.pairs)))
    # Panels of one quantity share a scale, with room for the bars beneath the curves.
    step = 0.05 if len(names) == 2 else 0.07
    for frame in frames.values():
        ends = [own.get_ylim() for own, _ in frame]
        low, high, room = np.min(ends), np.max(ends), step * max(len(bars) for _, bars in frame)
        for own, bars in frame:
            own.set_ylim(low - (high - low) * room / (1 - room), high)
            if room:
                own.set_yticks([y for y in own.get_yticks() if low <= y <= high])
            for row, (label, found) in enumerate(reversed(bars.items())):
                occasional |= mark(own, found, 0.025 + step * row, "0.15")
                if len(names) > 2:
                    place: Style = {"transform": own.transAxes, "clip_on": True}
                    own.text(0.01, 0.042 + step * row, label, fontsize=7, **place, **AS_TEXT)
    if limits:
        from matplotlib.patches import Patch

        handles[f"{100 * level:g}% {band}"] = Patch(color="0.4", alpha=0.2, lw=0)
    renamed = {"Significant": "Conditions differ", SOMEWHERE: "Differ somewhere"}
    add_legend(figure, handles | {renamed.get(k, k): v for k, v in occasional.items()}, ax)
    return figure


def mark(
    ax: Axes, findings: Findings, height: float, colour: ColorType, in_data: bool = False
) -> dict[str, Handle]:
    """Bars over exactly the significant times, and brackets over an effect somewhere.

    `height` is a share of the panel's, unless `in_data`. Gives the legend's entries.
    """
    style: Style = {"color": colour, "scalex": False, "scaley": False, "clip_on": False}
    style |= {"transform": ax.transData if in_data else ax.get_xaxis_transform(), "snap": False}
    bars, brackets = (np.ravel([(*ends, np.nan) for ends in own]) for own in findings)
    handles: dict[str, Handle] = {}
    thick, thin = (1.2, 0.4) if in_data else (4, 0.8)
    if len(bars):
        y, middles = np.full(len(bars), height), np.mean(findings.throughout, axis=1)
        (handles["Significant"],) = ax.plot(bars, y, lw=thick, solid_capstyle="butt", **style)
        # A single time has no length. This hairline shows it, and hides inside any longer bar.
        ax.plot(middles, y[::3], "|", ms=thick, mew=0.7, **style)
    if len(brackets):
        y = np.full(len(brackets), height)
        (handles[SOMEWHERE],) = ax.plot(brackets, y, "|-", lw=thin, ms=thick + 1, mew=thin, **style)
    return handles


def _bars(pairs: Mapping[tuple[str, str], Findings]) -> dict[str, Findings]:
    bars = {f"{a} vs {b}": found for (a, b), found in pairs.items() if any(found)}
    if len(bars) <= _MOST_BARS:
        return bars
    throughout = [ends for found in bars.values() for ends in found.throughout]
    somewhere = [ends for found in bars.values() for ends in found.somewhere]
    label = f"at least one of the {len(pairs)} pairs"
    return {label: Findings(throughout, () if throughout else somewhere)}


def _claimed(rows: pd.DataFrame) -> pd.DataFrame:
    values = rows.filter(regex="^(estimate|(band_)?(lower|upper))$")
    return values * np.where(rows[["estimable"]], 1, np.nan)


def shade_unclaimed(ax: Axes, t: np.ndarray, estimable: np.ndarray) -> dict[str, Handle]:
    """Gives the legend's entry, if any time is shaded."""
    if estimable.all():
        return {}
    style: Style = {"color": "0.9", "lw": 0, "zorder": 0, "transform": ax.get_xaxis_transform()}
    return {"Too few units": ax.fill_between(t, 0, 1, _lost(estimable), **style)}


def _lost(estimable: np.ndarray) -> np.ndarray:
    """Each stretch reaches to the estimable times beside it."""
    return np.convolve(~estimable, np.ones(3), "same") > 0


def _dot_unclaimed(ax: Axes, rows: pd.DataFrame, colour: ColorType) -> Artist:
    dotted = np.where(_lost(rows["estimable"].to_numpy()), rows["estimate"], np.nan)
    return ax.plot(rows["t"], dotted, color=colour, lw=1, ls=":", scaley=False)[0]


def _reach(rows: pd.DataFrame, limits: list[str]) -> tuple[float, float]:
    """Where data run out the band explodes: let it leave the panel, not flatten the curve."""
    estimate, low, high = (rows[name] for name in ("estimate", *limits))
    reach = max((high - low).quantile(0.75), estimate.max() - estimate.min())
    if not (high - low).max() > 6 * reach > 0:
        reach = np.inf
    return max(estimate.min() - reach, low.min()), min(estimate.max() + reach, high.max())


def _rein_in(ax: Axes, rows: pd.DataFrame, limits: list[str]) -> None:
    low, high = _reach(rows, limits)
    ax.set_ylim(
        low if low > rows[limits[0]].min() else None, high if high < rows[limits[1]].max() else None
    )


def _ratio_axis(ax: Axes, rows: pd.DataFrame) -> None:
    """A log axis in plain numbers, on which halving and doubling look the same size."""
    from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator

    logs = rows.clip(1e-100, 1e100).apply(np.log10)
    ends = np.clip(_reach(logs, _LIMITS["simultaneous"]), -_MOST_DECADES, _MOST_DECADES)
    low, high = min(ends[0], logs["estimate"].min(), 0), max(ends[1], logs["estimate"].max(), 0)
    margin = 0.08 * (high - low) or 0.1
    ax.set_ylim(10 ** (low - margin), 10 ** (high + margin))
    ax.set_yscale("log")
    steps = (1, 2, 5) if high - low < 2.5 else (1,)
    ax.yaxis.set_major_locator(MaxNLocator(6) if high - low < 0.8 else LogLocator(subs=steps))
    ax.yaxis.set_minor_locator(NullLocator())
    ax.yaxis.set_major_formatter("{x:g}")
