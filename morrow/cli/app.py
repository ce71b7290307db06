"""The options and help text of each command. `execution` calls the API function with the declaration's name."""

from typing import Annotated

import typer
from typer import Argument, Option

from morrow.cli.execution import register_command

app = typer.Typer(
    help="Forecast the next trading day's prices, and test whether the forecast beats the last price.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
study_app = typer.Typer(help="List, change and delete studies.", no_args_is_help=True, rich_markup_mode=None)
app.add_typer(study_app, name="study")

_INPUT_ARGUMENT = Argument(
    metavar="INPUT...", help="Codes such as 601857, security names, files and directories.", show_default=False
)
InputsArgument = Annotated[list[str] | None, _INPUT_ARGUMENT]
StudyOption = Annotated[str | None, Option(metavar="NAME", help="The study; optional if there is only one.")]
NameArgument = Annotated[str, Argument(metavar="NAME")]
TargetOption = Annotated[str | None, Option(metavar="close|open", help="The price to forecast.")]
ModelsOption = Annotated[str | None, Option(metavar="A,B", help="Such as rnn,lstm,gru,arima. Naive always runs.")]
HorizonsOption = Annotated[str | None, Option(metavar="1,5", help="Trading days ahead.")]
ExtrasOption = Annotated[str | None, Option(metavar="A,B", help="Additional numeric columns to use as features.")]
MembersOption = Annotated[
    str | None, Option(metavar="csi300|csi500|csi800|FILE|none", help="Rank only each day's index members.")
]
PeersOption = Annotated[
    str | None, Option(metavar="csi300|csi500|csi800|all|none|PATH", help="The stocks to train on and rank against.")
]
HoldOption = Annotated[
    int | None, Option(metavar="N", help="The holding period of the return that the score ranks, in trading days.")
]
TradeAtOption = Annotated[
    str | None, Option(metavar="close|open", help="The next day's price at which the holding period starts.")
]
NeutralOption = Annotated[
    str | None,
    Option(metavar="volatility,size,industry|none|auto", help="Exposures to remove from the score; auto bounds them."),
]
FactorsOption = Annotated[
    str | None, Option(metavar="FILE", help="Custom features: symbol, the date they were known, values.")
]
ScoresOption = Annotated[
    str | None, Option(metavar="FILE", help="Custom scores: symbol,date,score, with the as-of date.")
]
HoldingsOption = Annotated[
    int | None, Option(metavar="N", help="Stocks to hold. Default: a tenth of them, at most 50.")
]
SwapsOption = Annotated[int | None, Option(metavar="N", help="The maximum number of stocks replaced per rebalance.")]
RebalanceOption = Annotated[int | None, Option(metavar="N", help="Trading days between rebalances.")]
CommissionOption = Annotated[
    float | None, Option(metavar="X", help="Fraction of the traded value, per side. Default: 0.0002.")
]
SlippageOption = Annotated[float | None, Option(metavar="X", help="Fraction of the price, per side. Default: 0.0005.")]
WithStOption = Annotated[bool | None, Option("--with-st", help="Also hold ST (special treatment) stocks.")]
WithNewOption = Annotated[bool | None, Option("--with-new", help="Also hold stocks in their first 120 days.")]
SeedOption = Annotated[int | None, Option(help="The random seed; the same seed gives the same forecast.")]
SourceOption = Annotated[
    str | None, Option(metavar="tushare|baostock", help="The data provider. Default: Tushare if there is a token.")
]
DeviceOption = Annotated[str | None, Option(metavar="auto|cpu|cuda", help="The device to train on.")]
ReasonOption = Annotated[str | None, Option(metavar="TEXT", help="Recorded with the alias change.")]
CronOption = Annotated[
    str | None, Option(metavar="EXPRESSION", help="In the exchange's time zone. Default: 18:30 on weekdays.")
]
PortOption = Annotated[int, Option(help="The port to listen on, at 127.0.0.1.")]
ValidFromOption = Annotated[
    str | None, Option(metavar="DATE", help="The start of the validation range, on which models are selected.")
]
TestFromOption = Annotated[
    str | None, Option(metavar="DATE", help="The start of the test range, which is used only for evaluation.")
]


@register_command(app)
def demo(
    target: TargetOption = None,
    models: ModelsOption = None,
    horizons: HorizonsOption = None,
    seed: SeedOption = None,
    device: DeviceOption = None,
) -> None:
    """Run the whole pipeline on real sample data, offline."""


@register_command(app)
def init() -> None:
    """Write a commented morrow.toml."""


@register_command(app)
def check(
    inputs: InputsArgument = None,
    study: Annotated[
        str | None, Option(metavar="NAME", help="Instead of INPUT: the study's stored bars and its peers'.")
    ] = None,
    with_bars: Annotated[bool, Option("--csv", help="Print the parsed bars as CSV.")] = False,
    extras: ExtrasOption = None,
    source: SourceOption = None,
) -> None:
    """Read and validate bars without storing them."""


@register_command(app)
def ingest(
    inputs: InputsArgument = None,
    members: MembersOption = None,
    replace: Annotated[bool, Option("--replace", help="Replace the stored bars with those of INPUT.")] = False,
    source: SourceOption = None,
) -> None:
    """Update the stored bars."""


@register_command(app)
def run(
    inputs: InputsArgument = None,
    study: StudyOption = None,
    target: TargetOption = None,
    models: ModelsOption = None,
    horizons: HorizonsOption = None,
    seed: SeedOption = None,
    each: Annotated[bool | None, Option("--each/--pooled", help="One study per symbol, or one for all.")] = None,
    only: Annotated[
        bool | None, Option("--only", help="Replace the study's sources with INPUT instead of adding to them.")
    ] = None,
    members: MembersOption = None,
    peers: PeersOption = None,
    hold: HoldOption = None,
    trade_at: TradeAtOption = None,
    neutral: NeutralOption = None,
    factors: FactorsOption = None,
    extras: ExtrasOption = None,
    valid_from: ValidFromOption = None,
    test_from: TestFromOption = None,
    source: SourceOption = None,
    device: DeviceOption = None,
) -> None:
    """Ingest, validate, train, evaluate, register, forecast and report.

    Without INPUT, run the workspace's studies.
    """


@register_command(app)
def forecast(study: StudyOption = None) -> None:
    """Print the champion's forecast from the stored bars."""


@register_command(app)
def reproduce(
    paper: Annotated[str, Argument(metavar="petrochina|everbright|FILE.toml")],
    data: Annotated[str | None, Option(metavar="FILE", help="The bars. Default: fetch them.")] = None,
    peers: Annotated[
        str | None, Option(metavar="csi300|csi500|csi800|all|PATH", help="Also evaluate training on these peers.")
    ] = None,
    seed: SeedOption = None,
    source: SourceOption = None,
    device: DeviceOption = None,
) -> None:
    """Compare a paper's networks with naive and morrow's default model."""


@register_command(app)
def backtest(
    inputs: InputsArgument = None,
    valid_from: ValidFromOption = None,
    test_from: TestFromOption = None,
    members: MembersOption = None,
    peers: PeersOption = None,
    hold: HoldOption = None,
    trade_at: TradeAtOption = None,
    neutral: NeutralOption = None,
    factors: FactorsOption = None,
    refit_every: Annotated[str, Option(metavar="N|never", help="Trading days between refits.")] = "250",
    predictions: Annotated[
        str | None, Option(metavar="FILE.parquet", help="Write the selected model's forecasts.")
    ] = None,
    target: TargetOption = None,
    models: ModelsOption = None,
    horizons: HorizonsOption = None,
    seed: SeedOption = None,
    extras: ExtrasOption = None,
    source: SourceOption = None,
    device: DeviceOption = None,
    scores: ScoresOption = None,
    holdings: HoldingsOption = None,
    swaps: SwapsOption = None,
    rebalance_every: RebalanceOption = None,
    commission: CommissionOption = None,
    slippage: SlippageOption = None,
    with_st: WithStOption = None,
    with_new: WithNewOption = None,
    cash: Annotated[float | None, Option(metavar="X", help="The initial capital.")] = None,
    benchmark: Annotated[
        str | None, Option(metavar="SYMBOL|FILE", help="Default: the same stocks, equally weighted.")
    ] = None,
    trades: Annotated[str | None, Option(metavar="FILE.csv", help="Write the trades.")] = None,
) -> None:
    """Run a walk-forward evaluation, and simulate trading the ranking."""


@register_command(app)
def compare(
    a: Annotated[str, Argument(metavar="A", help="A backtest's run_id, its page, or its saved --json.")],
    b: Annotated[str, Argument(metavar="B")],
) -> None:
    """Test whether one backtest beats another."""


@register_command(app)
def orders(
    positions: Annotated[str, Option(metavar="FILE", help="The positions, as exported by your broker's software.")],
    cash: Annotated[float | None, Option(metavar="X", help="The cash available for purchases.")] = None,
    output: Annotated[str | None, Option(metavar="FILE.csv", help="Write the orders.")] = None,
    study: StudyOption = None,
    scores: ScoresOption = None,
    holdings: HoldingsOption = None,
    swaps: SwapsOption = None,
    rebalance_every: RebalanceOption = None,
    commission: CommissionOption = None,
    slippage: SlippageOption = None,
    with_st: WithStOption = None,
    with_new: WithNewOption = None,
) -> None:
    """Generate the next day's orders. No order is submitted."""


@register_command(app)
def tune(
    inputs: InputsArgument = None,
    members: MembersOption = None,
    peers: PeersOption = None,
    hold: HoldOption = None,
    trade_at: TradeAtOption = None,
    neutral: NeutralOption = None,
    factors: FactorsOption = None,
    study: StudyOption = None,
    trials: Annotated[int, Option(help="The total number, including those of an interrupted search.")] = 30,
    minutes: Annotated[float, Option(help="The time limit for starting new trials.")] = 10,
    target: TargetOption = None,
    models: ModelsOption = None,
    horizons: HorizonsOption = None,
    seed: SeedOption = None,
    source: SourceOption = None,
    device: DeviceOption = None,
) -> None:
    """Search hyperparameters on validation data; the best become a challenger."""


@register_command(app)
def status(study: StudyOption = None) -> None:
    """Show the champion, data freshness, live accuracy and drift."""


@register_command(app)
def export(
    file: Annotated[str, Argument(metavar="FILE.csv")],
    study: StudyOption = None,
    superseded: Annotated[bool, Option("--superseded", help="Include forecasts that were later replaced.")] = False,
) -> None:
    """Write the ledger's forecasts and outcomes as CSV."""


@register_command(app)
def promote(
    version: Annotated[int | None, Argument(metavar="[VERSION]")] = None,
    auto: Annotated[bool, Option("--auto", help="Restore automatic promotion.")] = False,
    reason: ReasonOption = None,
    study: StudyOption = None,
) -> None:
    """Pin a version as the champion, until `promote --auto`."""


@register_command(app)
def rollback(reason: ReasonOption = None, study: StudyOption = None) -> None:
    """Restore and pin the previous champion, until `promote --auto`."""


@register_command(app)
def approve(
    digest: Annotated[str | None, Argument(metavar="[DIGEST]", help="From the error message.")] = None,
    trust_workspace: Annotated[
        bool, Option("--trust-workspace", help="Approve its stored source code and its module files.")
    ] = False,
) -> None:
    """Allow a custom module's source code to run."""


@register_command(app)
def schedule(cron: CronOption = None, port: PortOption = 4200) -> None:
    """Run the studies after each trading day, with Prefect's UI."""


@register_command(app)
def ui(study: StudyOption = None, port: PortOption = 5000) -> None:
    """Open MLflow's UI on a study's runs."""


@register_command(app)
def serve(study: StudyOption = None, port: PortOption = 5001) -> None:
    """Serve the page, the latest forecasts and the champion over HTTP."""


@register_command(app)
def deploy(cron: CronOption = None) -> None:
    """Create the cpu and gpu work pools and their deployments."""


@register_command(app)
def worker(
    pool: Annotated[str, Option(metavar="cpu|gpu")],
    gpu: Annotated[int | None, Option(help="Use only this GPU; start a worker for each.")] = None,
    limit: Annotated[int, Option(min=1, help="The maximum number of concurrent jobs.")] = 1,
) -> None:
    """Start a worker for a work pool."""


@register_command(study_app)
def study_list() -> None:
    """Show every study, with its symbols and its champion."""


@register_command(study_app)
def study_add(name: NameArgument, inputs: Annotated[list[str], _INPUT_ARGUMENT], source: SourceOption = None) -> None:
    """Add symbols, names or files to a study, creating it if necessary."""


@register_command(study_app)
def study_remove(name: NameArgument, inputs: Annotated[list[str], Argument(metavar="SYMBOL...")]) -> None:
    """Remove symbols from a study. Their ledger rows are kept."""


@register_command(study_app)
def study_delete(
    name: NameArgument, yes: Annotated[bool, Option("--yes", "-y", help="Do not ask for confirmation.")] = False
) -> None:
    """Delete a study, after confirmation. Its bars, ledger and models are kept."""
