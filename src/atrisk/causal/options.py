"""The options of a causal analysis, and their validation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from numbers import Integral, Real
from typing import Any, Literal

from atrisk.causal.learners.training import LEARNER_FACTORIES, Learner, resolve_learner
from atrisk.errors import ModelError, parse_choice

type HistoryDepth = int | Literal["auto", "all"]
type Pooling = bool | Literal["auto"]
type Algorithm = Literal["propensity", "density_ratio"]
type VarianceMethod = Literal["auto", "ic", "sandwich", "jackknife", "bootstrap"]
# A string is a learner's name or a formula. A sequence is by visit, and a mapping by column.
type ModelOption = (
    Learner | Model | Sequence[Learner | Model | None] | Mapping[str, ModelOption] | None
)


def validate_integer(option: str, value: object, minimum: int, maximum: int) -> None:
    """Raise `ModelError` naming `option` unless `value` is an integer in the inclusive range."""
    if not isinstance(value, Integral) or not minimum <= int(value) <= maximum:
        raise ModelError(
            f"{option} must be a whole number from {minimum} to {maximum}, not {value!r}."
        )


@dataclass(frozen=True)
class Model:
    """The specification of a treatment, censoring, outcome or covariate model.

    A setting that is None is taken from the options of the analysis.

    Args:
        learner: A learner's name, a `SuperLearner` or a scikit-learn estimator.
        formula: A right-hand side, in which {t} is the visit number and lag(A) an earlier value.
        history: Without a formula, the number of earlier visits to use, "all" or "auto".
        pooled: Whether visits share coefficients, or "auto" to choose from the data.
        previous_treatment: Whether to add the previous treatment to a treatment formula that omits
            it, when treatment persists from one visit to the next.

    Raises:
        ModelError: If a setting is invalid, or both `formula` and `history` are given.
    """

    learner: Learner | None = None
    formula: str | None = None
    history: HistoryDepth | None = None
    pooled: Pooling | None = None
    previous_treatment: bool = True

    def __post_init__(self) -> None:
        resolve_learner(self.learner)
        if isinstance(self.history, str):
            history = parse_choice("history", self.history, "auto", "all")
            object.__setattr__(self, "history", history)
        elif self.history is not None:
            validate_integer("history", self.history, 0, 10**6)
            object.__setattr__(self, "history", int(self.history))
        if self.formula is not None and self.history not in (None, "auto"):
            raise ModelError("A model takes a formula or a limit on history, not both.")
        if not isinstance(self.pooled, bool | None) and self.pooled != "auto":
            raise ModelError(f'pooled must be True, False or "auto", not {self.pooled!r}.')


@dataclass(frozen=True)
class AnalysisOptions:
    """The validated keyword arguments of `Analysis`, which documents them."""

    learner: Learner | None
    history: HistoryDepth | None
    pooled: Pooling
    treatment_model: ModelOption
    censoring_model: ModelOption
    outcome_model: ModelOption
    covariate_model: ModelOption
    stratify: bool
    algorithm: Algorithm
    g_bound: float | None
    folds: int
    variance: VarianceMethod
    replicates: int | None
    weights: str | None
    cluster: str | None
    seed: int
    n_jobs: int
    progress: bool | None

    def __post_init__(self) -> None:
        Model(self.learner, history=self.history, pooled=self.pooled)  # validates these three
        for option, choices in {
            "algorithm": ("propensity", "density_ratio"),
            "variance": ("auto", "ic", "sandwich", "jackknife", "bootstrap"),
        }.items():
            object.__setattr__(self, option, parse_choice(option, getattr(self, option), *choices))
        validate_integer("folds", self.folds, 1, 100)
        validate_integer("seed", self.seed, 0, 2**31)
        validate_integer("n_jobs", self.n_jobs or None, -1, 1024)
        if self.replicates is not None:
            validate_integer("replicates", self.replicates, 10, 100_000)
        if self.g_bound is not None and not (
            isinstance(self.g_bound, Real) and 0 <= self.g_bound < 1
        ):
            raise ModelError(f"g_bound must be at least 0 and below 1, not {self.g_bound!r}.")

    @property
    def uses_lmtp_algorithm(self) -> bool:
        """Whether to follow the density ratio algorithm of R's lmtp package."""
        return self.algorithm == "density_ratio"

    def validate_not_stratified(self, incompatible_feature: str) -> None:
        """Raise `ModelError` naming `incompatible_feature` if `stratify` is set."""
        if self.stratify:
            raise ModelError(
                f"stratify=True cannot be combined with {incompatible_feature}. Omit stratify."
            )

    def resolve_model(
        self, role: str, column_names: Sequence[str], visit_number: int, visit_count: int
    ) -> Model:
        """Return the model for a column with `role` at `visit_number`, with defaults filled in.

        An option that is a mapping may refer to the column by any of `column_names`. One that is a
        list must have `visit_count` entries.
        """
        option_name = f"{'outcome' if role == 'competing' else role}_model"
        model = getattr(self, option_name)
        if isinstance(model, Mapping):
            model = next((model[name] for name in column_names if name in model), None)
        if isinstance(model, list | tuple):
            if len(model) != visit_count:
                raise ModelError(
                    f"{option_name} has {len(model)} entries for {visit_count} visits. Give one "
                    "for each, with None for the default."
                )
            model = model[visit_number]
        if not isinstance(model, Model):
            is_formula = isinstance(model, str) and model not in LEARNER_FACTORIES
            model = Model(formula=model) if is_formula else Model(model)
        learner = resolve_learner(self.learner if model.learner is None else model.learner)
        history = model.history
        if history is None and model.formula is None:
            history = self.history
            if history is None or (history == "auto" and self.uses_lmtp_algorithm):
                history = "all"
        pooled = self.pooled if model.pooled is None else model.pooled
        if pooled is True:
            self.validate_not_stratified("pooled=True")
        if pooled is True and learner is not None and (model.pooled or role != "outcome"):
            raise ModelError(
                f"pooled=True needs the built-in GLM, but the {role} model has another learner, "
                'which is fitted at each visit. Leave pooled at "auto".'
            )
        return Model(learner, model.formula, history, pooled, model.previous_treatment)


def select_options(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Return the `arguments` that are fields of `AnalysisOptions`."""
    return {field.name: arguments[field.name] for field in fields(AnalysisOptions)}
