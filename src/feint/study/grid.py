"""Expanding a study's method specifications into rows: a method with its options, a surrogate and a budget."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import product

from feint import registry
from feint.attacks import Attack, Noise
from feint.core.budget import Budget
from feint.errors import FeintError, make_unknown_name_error
from feint.evaluation.results import NO_SURROGATE, Family
from feint.loading.methods import make_attack, make_universal_attack
from feint.study.spec import MethodSpec, Options, Study
from feint.universal import UniversalAttack
from feint.workflows.universal import resolve_class_groups

Method = Attack | UniversalAttack


@dataclass(frozen=True, eq=False)
class Row:
    """One row of a study's tables, which every victim is evaluated on."""

    label: str
    method: Method
    surrogates: tuple[str, ...]
    budget: Budget

    @property
    def surrogate(self) -> str:
        """The surrogates' names, joined by "+"."""
        return "+".join(self.surrogates) or NO_SURROGATE

    @property
    def family(self) -> Family:
        """The table that the row belongs to."""
        if isinstance(self.method, Attack):
            return "attack"
        return "input-dependent" if self.method.form().reads_input else "universal"

    @property
    def needs_labels(self) -> bool:
        """Whether the method reads the data's labels."""
        return isinstance(self.method, Attack) or self.method.uses_labels

    def __str__(self) -> str:
        return f"{self.label}{f' on {self.surrogate}' if self.surrogates else ''} at {self.budget}"


def expand_rows(study: Study, resolve_class: Callable[[str], int] = lambda _: 0) -> list[Row]:
    """Build every method and return the rows. With any per-sample attack, noise is a row too.

    Args:
        study: The study.
        resolve_class: Gives the index of a class name or number. The default serves before the data are read.

    Raises:
        FeintError: If a name or an option is invalid, or two rows have the same label.
    """
    methods: list[tuple[str, Method, tuple[str, ...]]] = []
    option_names: set[str] = set()
    for specs, components in ((study.attacks, registry.ATTACKS), (study.universal, registry.UNIVERSAL)):
        for spec in specs:
            field_names = list(getattr(components.resolve_reference(spec.method), "model_fields", ()))
            option_names.update(field_names)
            for label, options in _expand_options(study, spec, field_names):
                method: Method
                if components is registry.ATTACKS:
                    method = make_attack(spec.method, options)
                else:
                    method = make_universal_attack(spec.method, resolve_class_groups(options, resolve_class))
                methods += [(label, method, group) for group in _list_surrogate_groups(study, spec, method)]
    for name in study.shared:
        if name not in option_names:
            raise make_unknown_name_error("shared option", name, sorted(option_names))
    if study.attacks and not any(isinstance(method, Noise) for _, method, _ in methods):
        mask_options = {name: study.shared.get(name, False) for name in ("perturb_absent", "perturb_pinned")}
        methods.insert(0, ("noise", Noise(seed=study.seed, **mask_options), ()))
    row_keys = set()
    for label, _, group in methods:
        if (label, group) in row_keys:
            raise FeintError(f"Two entries are both called '{label}'. Give one a different 'name'.")
        row_keys.add((label, group))
    return [Row(*method, budget) for budget, method in product(study.list_budgets(), methods)]


def _expand_options(study: Study, spec: MethodSpec, field_names: list[str]) -> Iterator[tuple[str, Options]]:
    shared = {name: value for name, value in ({"seed": study.seed} | study.shared).items() if name in field_names}
    for label, options in spec.expand_sweep():
        for name in options if field_names else ():
            if name not in field_names:
                raise make_unknown_name_error(
                    f"option of {spec.method},", name, [*field_names, *MethodSpec.model_fields]
                )
        yield label, shared | options


def _list_surrogate_groups(study: Study, spec: MethodSpec, method: Method) -> list[tuple[str, ...]]:
    if isinstance(method, Noise):
        return [()]
    groups = [tuple(group) for group in spec.surrogates or study.surrogates or [[name] for name in study.models]]
    if isinstance(method, Attack) and method.takes_ensemble:
        return groups if spec.surrogates else [tuple(dict.fromkeys(name for group in groups for name in group))]
    if ensemble := next((group for group in groups if len(group) > 1), None):
        raise FeintError(f"{spec.method} takes one surrogate at a time, got the ensemble {list(ensemble)}.")
    return groups
