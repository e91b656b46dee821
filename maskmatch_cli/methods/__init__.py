"""One file for each method. A file's name is its `method.name`, and its `METHOD` is the class."""

from importlib import import_module

from maskmatch_cli.methods.base import Method, Task
from maskmatch_cli.models.classifier import Classifier
from maskmatch_cli.recipe.methods import MethodSettings


def build_method(classifier: Classifier, settings: MethodSettings, task: Task) -> Method:
    return import_module(f"{__name__}.{settings.name}").METHOD(classifier, settings, task)
