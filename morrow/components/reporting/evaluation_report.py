"""The evaluation report that is stored with each model version, so that a page shows its own champion's results."""

from dataclasses import dataclass, field, replace
from typing import Self

from morrow.components.domain.bars import Json
from morrow.components.domain.messages import Message
from morrow.components.evaluation.results import ModelMetrics, RankingVerdict
from morrow.components.evaluation.track_record import HoldoutIntervals
from morrow.components.reporting import metric_summaries
from morrow.components.reporting.blocks import Section, build_section
from morrow.components.reporting.section_serialization import deserialize_section, serialize_section
from morrow.components.storage.run_state import Drift


@dataclass(frozen=True)
class PeerVerdict:
    """A model's test metrics on the peer universe `name`."""

    name: str | None
    metrics: ModelMetrics

    @property
    def summary(self) -> str:
        """The verdict as a sentence."""
        return metric_summaries.describe_peer_verdict(str(self.name), self.metrics)


def _migrate_document(document: Json) -> Json:
    """Add the keys that a `figures.json` of an older release lacks."""
    intervals = {"as_ofs": [], "packed": {}} | document.get("bands", {})
    return {"on_peers": []} | document | {"bands": intervals}


@dataclass(frozen=True)
class EvaluationReport:
    """The test metrics of all candidates, feature drift, page sections, and recent test prediction intervals."""

    metrics: list[ModelMetrics] = field(default_factory=list)
    drift: list[Drift] = field(default_factory=list)
    sections: list[Section] = field(default_factory=list)
    peer_metrics: list[ModelMetrics] = field(default_factory=list)
    test_intervals: HoldoutIntervals = field(default_factory=HoldoutIntervals)

    @classmethod
    def from_json(cls, document: Json | None) -> Self:
        """Load the content of `figures.json`. A version without that file gives an empty report."""
        if not document:
            return cls()
        document = _migrate_document(document)
        return cls(
            [ModelMetrics.from_json(metrics) for metrics in document["scores"]],
            [Drift(drift["input"], drift["shift"]) for drift in document["drift"]],
            [deserialize_section(section) for section in document["sections"]],
            [ModelMetrics.from_json(metrics) for metrics in document["on_peers"]],
            HoldoutIntervals(document["bands"]["as_ofs"], document["bands"]["packed"]),
        )

    def to_json(self) -> Json:
        """Return the content of `figures.json`."""
        return {
            "scores": [metrics.to_json() for metrics in self.metrics],
            "drift": [{"input": drift.input, "shift": drift.shift} for drift in self.drift],
            "sections": [serialize_section(section) for section in self.sections],
            "on_peers": [metrics.to_json() for metrics in self.peer_metrics],
            "bands": {"as_ofs": self.test_intervals.as_ofs, "packed": self.test_intervals.packed},
        }

    def add_missing_sections(self, model: str) -> Self:
        """Build the metric tables for a version that stores metrics but no sections, with `model` highlighted."""
        if self.sections:
            return self
        metrics_by_title = {Message("Against naive"): self.metrics, Message("On the peers"): self.peer_metrics}
        sections = [
            build_section(title, metric_summaries.build_metrics_table(metrics, model))
            for title, metrics in metrics_by_title.items()
            if metrics
        ]
        return replace(self, sections=sections)

    def get_ranking(self, rank_model: str | None) -> RankingVerdict | None:
        """Return the ranking results of `rank_model` on the study's symbols or, if those are too few, on its peers."""
        return RankingVerdict.from_metrics(self.metrics, rank_model) or RankingVerdict.from_metrics(
            self.peer_metrics, rank_model
        )

    def describe_direction_skill(self, price_model: str) -> str | None:
        """Describe the skill of `p_up`, measured on the peers if possible: one stock gives too small a sample."""
        for metrics in (*self.peer_metrics, *self.metrics):
            if metrics.model == price_model:
                return metric_summaries.describe_direction_skill(metrics.errors)
        return None

    def get_peer_verdict(self, peer_group: str | None, price_model: str) -> PeerVerdict | None:
        """Return the test results of `price_model` on the peers, if it has any."""
        metrics = next((metrics for metrics in self.peer_metrics if metrics.model == price_model), None)
        return PeerVerdict(peer_group, metrics) if metrics else None
