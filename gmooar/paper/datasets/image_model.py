"""The trained model of one of the paper's image problems."""

from pathlib import Path
from typing import Any, cast

from torch import nn

from gmooar.core.conditioned_model import ConditionedModel
from gmooar.core.model import Model
from gmooar.core.tensor_problem import Batch
from gmooar.errors import InputError
from gmooar.paper.datasets.image_problem import ImageProblem
from gmooar.paper.datasets.image_specs import Picture
from gmooar.schema.preference import Preference
from gmooar.schema.results import Split, Summary
from gmooar.schema.run import RunSpec


class ImageModel(Model):
    """A model of one of the built-in image data sets, which can show its predictions on held-out images.

    It takes `Model`'s arguments.
    """

    kind_name = "a built-in image problem's model"

    def __init__(self, spec: RunSpec, summary: Summary, conditioned: ConditionedModel | None) -> None:
        super().__init__(spec, summary, conditioned)
        self._galleries: dict[Split, Batch] = {}

    @property
    def problem(self) -> ImageProblem:
        """The images and their tasks."""
        return cast(ImageProblem, self.conditioned.problem)

    def pictures(self, preference: Preference, split: Split = "validation", count: int = 12) -> list[Picture]:
        """Return held-out images with their predictions.

        The images are the same for every preference: those whose predictions differ most between the front's ends.

        Args:
            preference: A position on the slider, or loss weights by name.
            split: The split to take the images from.
            count: The largest number of images to return.
        """
        problem, network, vector = self.problem, self.conditioned.network, self._make_vector(preference)
        if split not in self._galleries:
            ends = self.conditioned.vectors([self.summary.curve[end].preference for end in (0, -1)])
            self._galleries[split] = problem.sort_by_sensitivity(network, ends, split)
        return problem.build_gallery(network, vector, self._galleries[split].take(slice(count)))

    def freeze(self, preference: Preference) -> nn.Module:
        """Return the solution of a `preference` as an ordinary module in eval mode, which takes only pixels."""
        return self.conditioned.network.frozen(self._make_vector(preference)).eval()

    def predict_file(self, file: Path | None, preference: Preference) -> Any:
        """Predict one image `file` at a `preference`, and return what `gmooar predict` prints as JSON.

        Raises:
            InputError: If no file is given, or it is not an image.
        """
        if file is None:
            raise InputError("FILE", "name a file of an image to predict")
        return self.predict([{"image": file.read_bytes()}], preference=preference)
