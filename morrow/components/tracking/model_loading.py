"""Loading a stored model for execution. MLflow's pyfunc loader bypasses this: it runs a model's code by design."""

from pathlib import Path

from morrow.components.domain.errors import CorruptFileError
from morrow.components.domain.imported_files import find_edited_imports
from morrow.components.domain.messages import Message
from morrow.components.models.model import Model
from morrow.components.storage.source_approval import require_approved_source


def load_approved_model(model_directory: Path) -> Model:
    """Load a model after checking the source code of its custom modules.

    Raises `InvalidInputError` for unapproved code, and `CorruptFileError` if a file that it imports has changed.
    """
    model = Model.load(model_directory)
    for estimator in model.estimators.values():
        require_approved_source(estimator.recipe)
        edited_paths = find_edited_imports(estimator.recipe.source or "")
        if edited_paths:
            raise CorruptFileError(
                Message(
                    "The custom module {module!r} imports {path}, which was edited after the model was trained. "
                    "Restore the file, or train a new version with `morrow run`.",
                    module=estimator.recipe.module,
                    path=edited_paths[0],
                )
            )
    return model
