"""A role's field in one sample."""

from __future__ import annotations

from batchlens.core.conventions.convention import Convention, Role
from batchlens.core.sample import Sample
from batchlens.core.values import Array, vector


def role_vector(sample: Sample, convention: Convention, role: Role) -> Array | None:
    path = convention.roles.get(role)
    return None if path is None else vector(sample.get(path))
