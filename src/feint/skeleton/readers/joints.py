"""Alignment of named joints between files."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from feint.errors import FeintError
from feint.names import normalize_name


@dataclass(frozen=True)
class JointTree:
    """The joints that the file at `path` defines: their names, and each one's parent index, or -1 for the root."""

    names: tuple[str, ...]
    parents: tuple[int, ...]
    path: Path

    def reorder(self, joint_names: Sequence[str]) -> "JointTree":
        """Return this tree with its joints in the order of `joint_names`, or unchanged if that is empty."""
        if not joint_names:
            return self
        indices = self._find_indices(joint_names, "joint_names (from the options or the model)")
        return JointTree(tuple(joint_names), self._reindex_parents(indices), self.path)

    def align_to(self, expected: "JointTree") -> list[int]:
        """Return the index in this tree of each joint of `expected`.

        Raises:
            FeintError: If the trees differ in their joint names or in a joint's parent.
        """
        indices = self._find_indices(expected.names, str(expected.path))
        parent_names = (*expected.names, "none")  # index -1 is the root's parent
        for name, actual, parent in zip(expected.names, self._reindex_parents(indices), expected.parents, strict=True):
            if actual != parent:
                raise FeintError(
                    f"{self.path} has another joint hierarchy than {expected.path}: expected the parent of '{name}' "
                    f"to be '{parent_names[parent]}', got '{parent_names[actual]}'."
                )
        return indices

    def _find_indices(self, expected_names: Sequence[str], origin: str) -> list[int]:
        actual_keys, expected_keys = (list(map(_get_joint_key, names)) for names in (self.names, expected_names))
        if actual_keys == expected_keys:
            return list(range(len(actual_keys)))
        missing = [name for name in expected_names if _get_joint_key(name) not in actual_keys]
        unexpected = [name for name in self.names if _get_joint_key(name) not in expected_keys]
        if missing or unexpected:
            raise FeintError(
                f"{self.path} has other joints than {origin}. Missing: {', '.join(missing[:5]) or 'none'}. "
                f"Unexpected: {', '.join(unexpected[:5]) or 'none'}."
            )
        for keys in (actual_keys, expected_keys):
            if repeated := [key for key in keys if keys.count(key) > 1]:
                raise FeintError(
                    f"The joints of {self.path} cannot be aligned with {origin}: expected unique names, got "
                    f"'{repeated[0]}' {keys.count(repeated[0])} times."
                )
        return [actual_keys.index(key) for key in expected_keys]

    def _reindex_parents(self, indices: list[int]) -> tuple[int, ...]:
        new_indices = {old: new for new, old in enumerate(indices)} | {-1: -1}
        return tuple(new_indices[self.parents[index]] for index in indices)


def _get_joint_key(name: str) -> str:
    """Exporters prefix a namespace that differs between characters, as in "mixamorig1:Hips"."""
    return normalize_name(name.rpartition(":")[2])
