"""Figures 6.1 to 6.6 and appendix B of the thesis, for a study of its recipe over inflation and predictors."""

from collections.abc import Sequence

from webapp.charts.figure import Figure
from webapp.studies.figures import MAX_PANELS, Section, build_mean_curves, build_predictor_panels
from webapp.studies.grid import Axis
from webapp.studies.results import EVALUATION_METRICS, PREDICTOR_METRICS, Setting

MAIN_PREDICTOR_COUNT = 9
# By predictor count, the thesis's figure number for each of `PREDICTOR_METRICS`.
FIGURE_NUMBERS = {9: ("6.1", "6.2", "6.3"), 6: ("B.1", "B.2", "B.3"), 15: ("B.4", "B.5", "B.6")}
MAX_APPENDIX_COUNTS = 6

NamedSettings = list[tuple[str, Setting]]


def has_thesis_axes(axes: Sequence[Axis]) -> bool:
    keys = dict(axes).keys()
    return "inflation" in keys and keys <= {"predictors", "inflation"}


def build_sections(settings: Sequence[Setting]) -> list[Section]:
    by_count: dict[int, NamedSettings] = {}
    by_inflation: dict[int, NamedSettings] = {}
    for setting in settings:
        recipe = setting.scored_runs[0].run.recipe
        by_count.setdefault(recipe["predictors"], []).append((f"I = {recipe['inflation']}", setting))
        by_inflation.setdefault(recipe["inflation"], []).append((f"P = {recipe['predictors']}", setting))
    main_count = MAIN_PREDICTOR_COUNT if MAIN_PREDICTOR_COUNT in by_count else max(by_count)

    def build_main_figure(key: str, number: str = "") -> Figure:
        number = number if main_count == MAIN_PREDICTOR_COUNT else ""
        return _set_title(build_mean_curves(key, by_count[main_count]), number, f"{main_count} predictors")

    chapter = _build_predictor_figures(main_count, by_count[main_count])
    chapter["max_iou"] = build_main_figure("max_iou", "6.4")
    chapter["loc_loss"] = build_main_figure("loc_loss", "6.5")
    if len(by_count) > 1:
        chapter["max_iou-by-count"] = _set_title(
            _build_max_iou_panels(by_inflation, list(by_count)), "6.6", "by P and I"
        )
    other_counts = [count for count in by_count if count not in (1, main_count)]
    appendix_counts = sorted(other_counts, key=lambda count: count not in FIGURE_NUMBERS)[:MAX_APPENDIX_COUNTS]
    appendix: dict[str, Figure] = {}
    for count in appendix_counts:
        appendix |= _build_predictor_figures(count, by_count[count])
    sections = [
        Section(
            "The figures of chapter 6",
            "P is the number of predictors in each cell. I, the inflation, is how often their IoUs are sharpened "
            "before one of them is drawn to learn a box. Click a predictor's line to follow it through every chart.",
            chapter,
            range(main_count),
        ),
        Section(
            "Average precision",
            "The thesis has no such figures.",
            {key: build_main_figure(key) for key in EVALUATION_METRICS},
        ),
        Section(
            "Appendix B",
            "The same indicators with other numbers of predictors.",
            appendix,
            range(max(appendix_counts, default=0)),
        ),
    ]
    return [section for section in sections if section.figures]


def _set_title(figure: Figure, number: str, detail: str) -> Figure:
    prefix = f"Figure {number}: " if number else ""
    return figure | {"title": f"{prefix}{figure['title']}, {detail}"}


def _build_predictor_figures(count: int, settings: NamedSettings) -> dict[str, Figure]:
    """Use each setting's first seed only, because predictors of the same index are unrelated across seeds."""
    runs = [(name, setting.scored_runs[0].curves) for name, setting in settings[:MAX_PANELS]]
    return {
        f"{key}-{count}": _set_title(build_predictor_panels(key, runs), number, f"{count} predictors")
        for key, number in zip(PREDICTOR_METRICS, FIGURE_NUMBERS.get(count, ("", "", "")), strict=True)
    }


def _build_max_iou_panels(by_inflation: dict[int, NamedSettings], counts: list[int]) -> Figure:
    colors = {f"P = {count}": index for index, count in enumerate(counts)}
    inflations = sorted(by_inflation)
    lines = [
        line | {"panel": panel, "color": colors[line["name"]]}
        for panel, inflation in enumerate(inflations)
        for line in build_mean_curves("max_iou", by_inflation[inflation])["lines"]
    ]
    return build_mean_curves("max_iou", []) | {"panels": [f"I = {value}" for value in inflations], "lines": lines}
