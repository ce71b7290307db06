"""Maps model names to estimator classes, and resolves recipe names. Register a new estimator in `MODELS`."""

import difflib

from morrow.components.domain.errors import InvalidInputError
from morrow.components.domain.messages import Message, join_messages
from morrow.components.domain.settings import CELL_TYPES, CUSTOM_MODULE, EXTERNAL_SCORES, Recipe
from morrow.components.market.screening import MIN_CROSS_SECTION_SIZE
from morrow.components.models import classical, naive, recurrent, regressions, windowed
from morrow.components.models.forecaster import Forecaster

MODELS: dict[str, type[Forecaster]] = {
    **dict.fromkeys(CELL_TYPES, recurrent.Recurrent),
    "naive": naive.Naive,
    "reversal": naive.Reversal,
    "low-volatility": naive.LowVolatility,
    "factors": naive.Factors,
    "ridge": regressions.Ridge,
    "lightgbm": regressions.BoostedTrees,
    "cart": regressions.Cart,
    "svr": regressions.Svr,
    "arima": classical.Arima,
    "var": classical.Var,
    "garch": classical.Garch,
}
_INTERNAL_MODELS = {CUSTOM_MODULE: recurrent.Recurrent, EXTERNAL_SCORES: naive.ExternalScores}  # not selectable by name
_MAX_SMALL_STUDY_SYMBOLS = 3


def get_estimator_class(recipe: Recipe) -> type[Forecaster]:
    """Return the estimator class that fits `recipe`."""
    return windowed.Windowed if recipe.windows else (MODELS | _INTERNAL_MODELS)[recipe.model]


def _describe_unknown_model(model_name: str, recipes: dict[str, Recipe]) -> Message:
    recipe_names = [name for name, recipe in recipes.items() if recipe.model in MODELS or recipe.module]
    valid_names = sorted({*MODELS, *recipe_names})
    sentences = [Message("Unknown model {model!r}.", model=model_name)]
    for close_match in difflib.get_close_matches(model_name, valid_names, 1):
        sentences.append(Message("Did you mean {name}?", name=close_match))
    sentences.append(Message("Choose from: {known}.", known=", ".join(valid_names)))
    return join_messages(sentences)


def validate_recipe(name: str, recipe: Recipe, recipes: dict[str, Recipe]) -> None:
    """Raise `InvalidInputError` for an unknown model, or for settings that the model would ignore."""
    is_custom_module = recipe.module and recipe.model == CUSTOM_MODULE
    if recipe.model not in MODELS and not is_custom_module:
        raise InvalidInputError(_describe_unknown_model(recipe.model, recipes))
    if not recipe.is_network and recipe.identity != recipe.model:
        raise InvalidInputError(
            Message(
                "The recipe {name!r} sets a network's settings, but {model} is no network. Remove them.",
                name=name,
                model=recipe.model,
            )
        )
    if recipe.module and not is_custom_module:
        raise InvalidInputError(Message("The recipe {name!r} sets both `model` and `module`. Remove one.", name=name))


def _resolve_recipe(name: str, recipes: dict[str, Recipe]) -> Recipe:
    """Return the validated `[recipes]` entry called `name`, or else the model of that name with its defaults."""
    recipe = recipes.get(name) or Recipe(model=name)
    validate_recipe(name, recipe, recipes)
    if recipe.windows:
        raise InvalidInputError(
            Message("The recipe {name!r} uses windows of price levels, which only `morrow reproduce` runs.", name=name)
        )
    return recipe


def _list_default_models(symbol_count: int) -> list[str]:
    names = [*CELL_TYPES, "ridge", "lightgbm"]
    if symbol_count <= _MAX_SMALL_STUDY_SYMBOLS:
        names += ["cart", "svr", "arima", "var", "garch"]
    else:
        names += ["reversal", "low-volatility"]
    if symbol_count >= MIN_CROSS_SECTION_SIZE:
        names.append("factors")
    return names


def resolve_candidate_recipes(names: list[str], recipes: dict[str, Recipe], symbol_count: int) -> dict[str, Recipe]:
    """Return the recipes of `names`, or if it is empty the defaults for `symbol_count`. "naive" is always included."""
    names = names or _list_default_models(symbol_count)
    return {name: _resolve_recipe(name, recipes) for name in (*names, "naive")}


def validate_model_names(names: list[str], recipes: dict[str, Recipe]) -> None:
    """Raise `InvalidInputError` unless each of `names`, or by default each recurrent cell, resolves to a recipe."""
    for name in names or CELL_TYPES:
        _resolve_recipe(name, recipes)
