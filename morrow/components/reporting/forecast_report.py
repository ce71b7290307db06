"""A forecast batch together with the evaluation report of its champion."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np

from morrow.components.domain.messages import Message
from morrow.components.evaluation.results import ModelMetrics, RankingVerdict
from morrow.components.publishing.forecast_batch import ForecastBatch
from morrow.components.reporting import metric_summaries
from morrow.components.reporting.evaluation_report import EvaluationReport, PeerVerdict
from morrow.components.reporting.forecast_formatting import FormattedForecast, sort_for_display
from morrow.components.research.tuning_result import TuningResult


@dataclass(frozen=True)
class ForecastReport:
    """The result of `morrow forecast`."""

    batch: ForecastBatch
    evaluation: EvaluationReport

    @classmethod
    def from_batch(cls, batch: ForecastBatch) -> Self:
        """Load the evaluation report that is stored with the champion of `batch`."""
        champion = batch.champion
        return cls(
            batch, EvaluationReport.from_json(champion.read_evaluation_report()).add_missing_sections(champion.model)
        )

    @cached_property
    def stocks(self) -> list[FormattedForecast]:
        """The formatted forecasts, in display order."""
        return sort_for_display(self.batch.rows, self.ranking)

    @property
    def _champion_metrics(self) -> ModelMetrics | None:
        return next(
            (metrics for metrics in self.evaluation.metrics if metrics.model == self.batch.champion.model), None
        )

    @property
    def ranking(self) -> RankingVerdict | None:
        """The test results of the model that gives the score."""
        return self.evaluation.get_ranking(self.batch.champion.ranker)

    @property
    def peer_verdict(self) -> PeerVerdict | None:
        """The champion's test results on its peers."""
        return self.evaluation.get_peer_verdict(self.batch.champion.peer_group, self.batch.champion.model)

    @property
    def summary(self) -> str:
        """The champion's verdict as a sentence. Without an evaluation report it is the version's English tag."""
        metrics = self._champion_metrics
        return (
            metric_summaries.describe_price_verdict(metrics) if metrics else self.batch.champion.tags.get("summary", "")
        )

    @property
    def direction_summary(self) -> str | None:
        """A sentence on the skill of `p_up`."""
        return self.evaluation.describe_direction_skill(self.batch.champion.model)

    @property
    def hint(self) -> str | None:
        """A suggestion for a better forecast."""
        return metric_summaries.PEERS_HINT if self.batch.should_suggest_peers else None

    @property
    def headlines(self) -> list[str]:
        """The verdicts, in one short sentence each."""
        verdict = self.batch.champion.tags["verdict"]
        metrics = self._champion_metrics
        headlines = [metric_summaries.build_price_headline(verdict, metrics.errors.mae_vs_naive if metrics else np.nan)]
        peers = self.peer_verdict
        if peers and peers.metrics.errors.verdict == "beats-naive" and verdict != "beats-naive":
            gain = 1 - peers.metrics.errors.mae_vs_naive
            headlines.append(Message("On its peers, the model's error was {gain:.1%} below naive's.", gain=gain))
        if self.ranking:
            headlines.append(metric_summaries.RANKING_HEADLINES[self.ranking.verdict])
        return headlines

    @property
    def verdicts(self) -> list[str]:
        """The verdicts with their figures."""
        peer_summary = self.peer_verdict.summary if self.peer_verdict else None
        ranking_sentences = metric_summaries.describe_ranking(self.ranking)
        return list(filter(None, [self.summary, peer_summary, self.direction_summary, *ranking_sentences, self.hint]))


@dataclass(frozen=True)
class RunResult:
    """The result of `morrow run` for one study, or of `morrow tune`. `issue_count` counts the data issues."""

    report: ForecastReport
    issue_count: int
    page_path: Path
    tuning: TuningResult | None = None
