"""Turns the terms of a stage's `reward` setting into one reward."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

from pydantic import TypeAdapter, ValidationError

from tfscst.config.settings import Config
from tfscst.config.stages import RewardTerm
from tfscst.support.errors import InputError, suggest
from tfscst.support.importing import import_callable
from tfscst.training.rewards.base import Reward, RewardContext
from tfscst.training.rewards.bleu_rouge import Bleu, RougeL
from tfscst.training.rewards.cider import CiderD
from tfscst.training.rewards.match import MatchReward
from tfscst.training.rewards.text import FunctionReward, MeteorReward, OnText, naming_failures
from tfscst.training.rewards.weighted import IdReward, WeightedSum
from tfscst.training.rewards.word_ids import OnScorerWords, OutsizedReferences, WordReward

BUILT_IN_REWARDS: dict[str, Callable[..., Reward | WordReward]] = {
    "cider": partial(CiderD, None),  # its references come in `setup`, and are no option
    "bleu": Bleu,
    "rouge": RougeL,
    "meteor": MeteorReward,
    "match": MatchReward,
}
_CHECKED_TYPES = {"bool": bool, "int": int, "float": float, "str": str}


def build_reward(terms: Iterable[RewardTerm], context: RewardContext) -> WeightedSum:
    """Makes and sets up each term, and returns their sum. Call it in the strategy's scope."""
    weighted = {}
    for term in terms:
        reward = _new_reward(term, "reward")
        with naming_failures(term.name):
            reward.setup(context)
        weighted[term.name] = (term.weight, _on_decoder_ids(reward, term.name, context))
    return WeightedSum(weighted)


def check_rewards(config: Config, stages: Iterable[str]) -> None:
    """Raises an `InputError` if a reward of these stages is absent, or refuses its options."""
    for name in stages:
        for term in config.stages[name].reward_terms:
            _new_reward(term, f"stages.{name}.reward")


def _new_reward(term: RewardTerm, key: str) -> Reward | WordReward:
    """Returns a term's reward, before its `setup`. Messages name the setting `key`."""
    named: Any = BUILT_IN_REWARDS.get(term.name) or import_callable(term.name, key)
    key = f"{key}.{term.name}"
    is_subclass = inspect.isclass(named) and issubclass(named, Reward | WordReward)
    if term.name not in BUILT_IN_REWARDS and not is_subclass:
        return FunctionReward(named, _function_options(named, term.options, key))
    options = _checked_options(inspect.signature(named), term.options, key)
    try:
        return named(**options)
    except (Exception, SystemExit) as error:  # a user's constructor may raise anything
        raise InputError(f"{key}: {type(error).__name__}: {error}") from error


def _function_options(
    function: Callable[..., Any], options: Mapping[str, Any], key: str
) -> dict[str, Any]:
    """Returns the checked keywords that a user's function gets after its three lists."""
    try:
        signature = inspect.signature(function, follow_wrapped=False)
    except ValueError:  # a compiled function may have none
        return dict(options)
    try:
        lists = signature.bind_partial("captions", "references", "images").arguments
    except TypeError:
        raise InputError(
            f"{key}: give a function of captions, references and images, or a subclass of "
            "tfscst.Reward."
        ) from None
    others = [parameter for name, parameter in signature.parameters.items() if name not in lists]
    return _checked_options(signature.replace(parameters=others), options, key)


def _checked_options(
    signature: inspect.Signature, options: Mapping[str, Any], key: str
) -> dict[str, Any]:
    """Refuses options that do not fit the signature, and converts them to their annotated types."""
    parameters = signature.parameters
    takes_any = any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters.values())
    checked = dict(options)
    for name, value in options.items():
        if name not in parameters:
            if takes_any:
                continue
            choices = suggest(name, ["weight", *parameters])
            raise InputError(f"{key}.{name}: no such option. {choices}")
        # An annotation is a type, or its name if the module postpones annotations.
        annotation = parameters[name].annotation
        kind = _CHECKED_TYPES.get(getattr(annotation, "__name__", str(annotation)))
        try:
            checked[name] = TypeAdapter(kind or Any).validate_python(value)
        except ValidationError as error:
            raise InputError(f"{key}.{name}: {error.errors()[0]['msg']}, not {value!r}.") from None
    try:
        signature.bind(**checked)
    except TypeError as error:
        raise InputError(f"{key}: {error}. Give it as an option, beside `weight`.") from None
    return checked


def _on_decoder_ids(reward: Reward | WordReward, name: str, context: RewardContext) -> IdReward:
    """Adapts a reward to the ids that the run's decoder writes."""
    if isinstance(reward, Reward):
        return OnText(reward, name, context)
    complete = context.shared(_outsized_references).completing(reward)
    if context.tokenizer.tokens_are_words:
        return complete
    # The last split's ids include those of the splits before it.
    return OnScorerWords(complete, context.tokenizer, context.references[-1])


def _outsized_references(context: RewardContext) -> OutsizedReferences:
    return OutsizedReferences(context.references)
