"""`udet evaluate`."""

import json
import logging
from pathlib import Path
from typing import Any

from udet_ros.cli import options as shared
from udet_ros.utils.errors import UdetError
from udet_ros.utils.files import atomic_write, refuse_existing

_log = logging.getLogger(__name__)


def register(commands: shared.Commands) -> None:
    """Add the command."""
    parser = shared.add_command(
        commands,
        "evaluate",
        run,
        "--data kitti --out report",
        "--model mine.safetensors --data my_camera/data.yaml --quick",
        "--model mine.safetensors --data road.yaml --out report",
        "--labels kitti/training/label_2 --results results/kitti",
    )
    shared.add_data(parser, "val", required=False)
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help="A new folder for report.json and report.html."
    )
    parser.add_argument("--quick", action="store_true", help="Leave out the corrupted images.")
    parser.add_argument(
        "--allow-seen", action="store_true", help="Accept frames that the model was fitted to."
    )
    parser.add_argument("--labels", type=Path, metavar="DIR", help="KITTI label files.")
    parser.add_argument(
        "--results", type=Path, metavar="DIR", help="Any detector's KITTI result files, to score."
    )
    shared.add_detector(parser)


def run(options: shared.Options) -> None:
    """Score a model's boxes and its uncertainty, or give KITTI's AP of result files."""
    if options.out:
        refuse_existing(options.out)
    if options.labels and options.results and not options.data:
        report, page = {"ap": _score_files(options.labels, options.results)}, ""
    elif options.data and not (options.labels or options.results):
        report, page = _score_model(options)
    else:
        raise UdetError("give either --data, or both --labels and --results")
    for name, metrics in report.get("sets", {"": report}).items():
        _print_set(name, metrics)
    if options.out:
        with atomic_write(options.out, folder=True) as folder:
            plain = json.loads(json.dumps(report), parse_constant=lambda _: None)  # NaN to null.
            (folder / "report.json").write_text(json.dumps(plain, indent=1) + "\n")
            if page:
                (folder / "report.html").write_text(page, encoding="utf-8")
        _log.info("wrote %s", options.out)


def _print_set(name: str, metrics: dict[str, Any]) -> None:
    if name:
        print(f"\n{name}: {metrics['frames']} frames")
    print("2D AP, easy / moderate / hard    40 points                11 points           labels")
    for label, levels in metrics["ap"].items():
        new, old = (
            " / ".join(f"{c[key]:5.2f}" for c in levels.values()) for key in ("ap40", "ap11")
        )
        print(f"{label:<25}{new:>24}{old:>25}{levels['moderate']['labels']:>10}")
    if "headline" not in metrics:
        return
    _print_summary(metrics)
    for group, row in metrics["close_ups"].items():
        print(f"{'close-up recall, ' + group:<25}{row['recall']:8.3f}   of {row['count']}")
    for cues, rows in metrics["positions"].items():
        if overall := rows.get("all"):
            line = "{:<25}{range_error:8.3f}   {coverage_90:.3f} of {count} inside the 90% ellipse"
            print(line.format(f"range, {cues}", **overall))
    for condition, row in metrics["conditions"].items():
        print(f"{'ok, ' + condition:<25}{row['ok']:8.3f}   of {row['frames']} frames")
    if dark := metrics["dark"]:
        print(f"\n{name or 'This set'}: its {dark['frames']} dark frames alone")
        _print_summary(dark)


def _print_summary(metrics: dict[str, Any]) -> None:
    for name, figure in metrics["headline"].items():
        print("{:<25}{value:8.3f}   90% interval {low:.3f} to {high:.3f}".format(name, **figure))
    total = metrics["at_min_score"]["all"]["false_per_frame"]
    kinds = (f"{kind} {row['per_frame']:.2f}" for kind, row in metrics["false_positives"].items())
    print(f"{'false positives a frame':<25}{total:8.3f}   {', '.join(kinds)}")
    if outer := metrics["outer_boxes"].get("all"):
        print(
            "{:<25}{held:8.3f}   median area {median_area:.2f}".format("outer boxes held", **outer)
        )
    if misses := metrics["misses"].get("miss_map"):
        line = "{:<25}{ap:8.3f}   its sum over the missed area {sum_over_missed:.2f}"
        print(line.format("miss map AP", **misses))


def _score_files(labels: Path, results: Path) -> dict[str, Any]:
    """Score the frames that have a result file, as the official evaluator does."""
    from udet_ros.evaluation.average_precision import official_ap
    from udet_ros.io.kitti import label_files, read_annotations

    files, known = label_files(results), {path.name for path in label_files(labels)}
    if strays := [path for path in files if path.name not in known]:
        raise UdetError(f"{strays[0]} has no label file in {labels}")
    if len(known) > len(files):
        _log.warning(
            "scoring only the %d of %d frames that have a result file", len(files), len(known)
        )
    return official_ap(
        [(read_annotations(labels / p.name), read_annotations(p, scored=True)) for p in files]
    )


def _score_model(options: shared.Options) -> tuple[dict[str, Any], str]:
    from udet_ros.datasets.splits import check_labels, read_split, refuse_overlap
    from udet_ros.evaluation.report import build_report, evaluate

    if options.out:
        from udet_ros.evaluation.page import render
    split, detector = read_split(options.data, options.split), shared.load_detector(options)
    check_labels(split, detector.model.classes)
    for use in () if options.allow_seen else ("training", "calibration"):
        seen = detector.provenance.get(f"{use}_drives", ())
        refuse_overlap(split, options.split, seen, f"the model's {use} frames (see --allow-seen)")
    evaluations = evaluate(detector, split.frames, shared.progress, corrupted=not options.quick)
    report = {"data": options.data.resolve().name, "split": options.split}
    report |= build_report(evaluations)
    return report, render(report, evaluations) if options.out else ""
