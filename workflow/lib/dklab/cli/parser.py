"""The commands and their options."""

import argparse
from typing import Any

__all__ = ["build_parser"]

type Commands = argparse._SubParsersAction[argparse.ArgumentParser]


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="dklab", description="Does a deep kernel help here?")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    _add_run_command(commands)
    _add_compare_command(commands)
    _add_fit_command(commands)
    _add_predict_command(commands)
    _add_suggest_command(commands)
    _add_calibrate_command(commands)
    _add_sensitivity_command(commands)
    _add_export_command(commands)
    _add_clean_command(commands)
    parser.set_defaults(
        options={name: list(each._option_string_actions) for name, each in commands.choices.items()}
    )
    return parser


def _add_run_command(commands: Commands) -> None:
    _add_command(
        commands,
        "run",
        "Run a study, or the default one.",
        usage="dklab run [STUDY.yaml] [TARGET ...] [Snakemake's options]",
    )


def _add_compare_command(commands: Commands) -> None:
    parser = _add_command(
        commands,
        "compare",
        "Cross-validate the models on a table, and save the best.",
        epilog="Snakemake's options, such as --cores 4 or -n, are passed on.",
    )
    _add_table_options(parser)
    parser.add_argument(
        "--target",
        required=True,
        metavar="COL",
        action="append",
        help="a column to predict; repeat for more",
    )
    _add_split_options(parser).add_argument(
        "--fold", metavar="COL", help="test on each value of this column in turn"
    )
    parser.add_argument("--name", help="of the study (default: from the file's)")
    parser.add_argument("--title", help="of the report")
    parser.add_argument(
        "--mode", default="teaching", help="smoke, teaching (default) or production"
    )
    parser.add_argument("--seeds", type=int, metavar="K", help="repeats (default: 1 or 2, by size)")
    parser.add_argument("--folds", type=int, metavar="K", help="default: 3 to 10, by size")
    parser.add_argument("--models", nargs="+", metavar="MODEL", help="default: all four")
    _add_read_options(parser)


def _add_fit_command(commands: Commands) -> None:
    parser = _add_command(commands, "fit", "Fit one model to a table, with no comparison.")
    _add_table_options(parser)
    parser.add_argument("--target", required=True, metavar="COL", help="the column to predict")
    _add_split_options(parser)
    parser.add_argument("--model", choices=["gp", "deep_kernel"], default="gp", help="default: gp")
    parser.add_argument("--output", required=True, metavar="MODEL", help="a .safetensors file")
    _add_read_options(parser)


def _add_predict_command(commands: Commands) -> None:
    parser = _add_command(
        commands, "predict", "Add mean, std, lower, upper and outside to each row of a table."
    )
    parser.add_argument("model", help="a .safetensors file")
    parser.add_argument("table", help="with the model's inputs as columns, in any order")
    parser.add_argument("--output", metavar="CSV", help="default: standard output")
    _add_read_options(parser)


def _add_suggest_command(commands: Commands) -> None:
    parser = _add_command(
        commands, "suggest", "Print the inputs to run next, by default to reduce the error."
    )
    parser.add_argument("model", help="a .safetensors file")
    parser.add_argument("--count", type=int, required=True, metavar="K", help="rows in the batch")
    parser.add_argument("--seed", type=int, default=0, help="of the candidate points")
    _add_restrictions(parser)
    parser.add_argument(
        "--pending",
        action="append",
        default=[],
        metavar="TABLE",
        help="runs whose results are awaited; repeatable",
    )
    goals = parser.add_mutually_exclusive_group()
    for goal, end in (("minimize", "lowest"), ("maximize", "highest")):
        goals.add_argument(
            f"--{goal}",
            dest="goal",
            action="store_const",
            const=goal,
            default="error",
            help=f"look for the {end} target",
        )


def _add_calibrate_command(commands: Commands) -> None:
    parser = _add_command(
        commands,
        "calibrate",
        "Estimate the inputs from observed targets, and print posterior samples.",
    )
    parser.add_argument("models", nargs="+", metavar="MODEL", help="one file for each target")
    parser.add_argument(
        "--observed", required=True, metavar="TABLE", help="with the columns target, value and std"
    )
    _add_restrictions(parser)
    parser.add_argument("--samples", type=int, default=2000, metavar="K", help="default: 2000")
    parser.add_argument("--seed", type=int, default=0, help="of the sampler")
    for option, metavar, text in (
        ("--output", "CSV", "for the samples; default: standard output"),
        ("--summary", "CSV", "write each input's best fit, interval and diagnostics"),
        ("--corner", "IMAGE", "draw the posterior, as .png, .svg or .pdf"),
        ("--implausibility", "IMAGE", "draw which inputs the data rule out"),
    ):
        parser.add_argument(option, metavar=metavar, help=text)
    _add_read_options(parser)


def _add_sensitivity_command(commands: Commands) -> None:
    parser = _add_command(
        commands,
        "sensitivity",
        "Print each input's share of the variance of a model's predictions.",
    )
    parser.add_argument("model", help="a .safetensors file")
    parser.add_argument("--seed", type=int, default=0, help="of the Monte Carlo sample")
    parser.add_argument(
        "--bounds",
        action="append",
        default=[],
        metavar="NAME=LOW:HIGH",
        help="vary an input uniformly over this range; repeatable",
    )
    tables = parser.add_mutually_exclusive_group()
    for table, text in (
        ("pairs", "the second-order index of pairs of inputs"),
        ("main_effects", "the mean prediction against each input"),
        ("path", "the indices at each position of an array"),
    ):
        tables.add_argument(
            f"--{table.replace('_', '-')}",
            dest="table",
            action="store_const",
            const=table,
            default="indices",
            help=f"print {text} instead",
        )


def _add_export_command(commands: Commands) -> None:
    parser = _add_command(
        commands, "export", "Write a model as ONNX, for use without dklab or torch."
    )
    parser.add_argument("model", help="a .safetensors file")
    parser.add_argument("--output", required=True, metavar="FILE.onnx")
    parser.add_argument(
        "--distill", action="store_true", help="write a small, fast network trained on the model"
    )


def _add_clean_command(commands: Commands) -> None:
    parser = _add_command(commands, "clean", "Free the cache that no study under results/ uses.")
    parser.add_argument("-n", "--dry-run", action="store_true", help="only say how much")


def _add_command(
    commands: Commands, name: str, summary: str, **options: Any
) -> argparse.ArgumentParser:
    return commands.add_parser(
        name, help=summary, description=summary, allow_abbrev=False, **options
    )


def _add_table_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("table", help="CSV or TSV (also compressed), Excel, Parquet or Stata")
    for option, text in {
        "--ignore": "columns that are not inputs",
        "--keep": "inputs to use although they look like identifiers or copies of the target",
        "--categorical": "columns whose numbers are categories",
    }.items():
        parser.add_argument(option, nargs="+", action="extend", metavar="COL", help=text)


def _add_split_options(parser: argparse.ArgumentParser) -> argparse._MutuallyExclusiveGroup:
    group = parser.add_mutually_exclusive_group()
    group.add_argument("--group", metavar="COL", help="keep rows that share this value in one fold")
    group.add_argument("--time", metavar="COL", help="predict later rows from earlier ones")
    return group


def _add_read_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("for a file that can be read in two ways")
    group.add_argument("--decimal", choices=[".", ","], metavar="MARK", help="a point or a comma")
    group.add_argument(
        "--date-order", choices=["dmy", "mdy", "ymd"], help="day, month or year first"
    )
    group.add_argument("--encoding", help="of a text file (default: detected)")
    group.add_argument("--sheet", help="of a workbook")


def _add_restrictions(parser: argparse.ArgumentParser) -> None:
    for option, metavar, text in (
        ("--fix", "NAME=VALUE", "hold an input at a value"),
        ("--bounds", "NAME=LOW:HIGH", "replace an input's range"),
        ("--constraint", "EXPRESSION", "an inequality such as 'a + b < 1'"),
    ):
        parser.add_argument(
            option, action="append", default=[], metavar=metavar, help=f"{text}; repeatable"
        )
