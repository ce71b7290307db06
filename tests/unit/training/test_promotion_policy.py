"""The choice of champion and challenger."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from morrow.components.evaluation.significance import ShadowTestOutcome
from morrow.components.tracking.reasons import ReasonCode, parse_reason
from morrow.components.tracking.registry_state import DeployedModel
from morrow.components.training.promotion_policy import (
    ChallengerPlan,
    DeployedModels,
    PromotionAction,
    PromotionEvidence,
    plan_promotion,
)

# In order of validation loss.
RECIPES = {"gru": "gru", "ensemble": "gru+rnn", "rnn": "rnn", "ridge": "ridge", "naive": "naive"}
SHADOW_TEST = "naive since 2024-01-02"


def build_evidence(failed_models=(), removed_models=(), **overrides) -> PromotionEvidence:
    trained_recipes = {
        name: recipe for name, recipe in RECIPES.items() if name not in (*failed_models, *removed_models)
    }
    best_model = next(iter(trained_recipes))
    return PromotionEvidence(
        target="close",
        requested_recipes=frozenset(RECIPES) - set(removed_models),
        trained_recipes=trained_recipes,
        failed_models=frozenset(failed_models),
        models_by_loss=list(trained_recipes),
        selected_model=best_model,
        selection_reason="the lowest loss",
        selected_ranker=best_model,
        **overrides,
    )


def build_deployed_models(*names, target="close", ranker=None) -> DeployedModels:
    """`names` are the champion's and, optionally, the challenger's."""
    return DeployedModels(*(DeployedModel(name, RECIPES[name], target, ranker, SHADOW_TEST) for name in names))


@pytest.mark.parametrize(
    ("outcome", "expected_action", "expected_champion", "expected_challenger"),
    [
        (ShadowTestOutcome.RUNNING, PromotionAction.REFIT, "rnn", ChallengerPlan("naive", SHADOW_TEST)),
        (ShadowTestOutcome.WON, PromotionAction.PROMOTE_CHALLENGER, "naive", ChallengerPlan("gru")),
        (ShadowTestOutcome.LOST, PromotionAction.REFIT, "rnn", ChallengerPlan("gru")),
    ],
)
def test_only_the_shadow_test_replaces_deployed_models(
    outcome, expected_action, expected_champion, expected_challenger
):
    plan = plan_promotion(
        build_deployed_models("rnn", "naive"), build_evidence(shadow_test_outcome=outcome, shadow_test_days=40)
    )
    assert plan.action is expected_action
    assert plan.champion == expected_champion
    assert plan.challenger == expected_challenger


@pytest.mark.parametrize(("shadow_test_days", "expected_challenger"), [(40, "naive"), (0, "rnn")])
def test_pending_challenger_waits_for_a_running_shadow_test(shadow_test_days, expected_challenger):
    evidence = build_evidence(shadow_test_days=shadow_test_days, pending_challenger="rnn")
    plan = plan_promotion(build_deployed_models("gru", "naive"), evidence)
    assert plan.challenger.model == expected_challenger


@pytest.mark.parametrize(
    ("deployed", "evidence"),
    [
        pytest.param(build_deployed_models("rnn", target="open"), build_evidence(), id="changed target"),
        pytest.param(
            build_deployed_models("ensemble"), build_evidence(removed_models=["rnn", "ensemble"]), id="removed model"
        ),
    ],
)
def test_changed_settings_select_a_new_champion(deployed, evidence):
    plan = plan_promotion(deployed, evidence)
    assert plan.action is PromotionAction.INITIALIZE
    assert plan.champion == "gru"
    assert parse_reason(plan.reason).code is ReasonCode.SETTINGS_CHANGED


@given(
    st.permutations(list(RECIPES)), st.sets(st.sampled_from(["gru", "rnn", "ridge"])), st.sampled_from(list(RECIPES))
)
def test_training_failure_never_replaces_a_deployed_model(names, failed_models, ranker):
    champion, challenger = names[:2]
    if failed_models & {"gru", "rnn"}:
        failed_models.add("ensemble")
    deployed = build_deployed_models(champion, challenger, ranker=ranker)
    plan = plan_promotion(deployed, build_evidence(failed_models, shadow_test_days=5))
    assert plan.champion == champion
    assert plan.ranker == ranker
    assert plan.action is (
        PromotionAction.KEEP_CURRENT if failed_models & {champion, ranker} else PromotionAction.REFIT
    )
    assert plan.challenger.model in (None, challenger)
