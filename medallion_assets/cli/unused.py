"""Domains that hold no rows, which a listing gives one line each."""

from collections import defaultdict
from collections.abc import Collection
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from medallion_assets.contract.project import Project


def unused_domains(project: "Project", empty: Collection[str]) -> tuple[set[str], list[str]]:
    """The tables of the domains that have only `empty` ones, and a sentence for each. None if that is every domain."""
    domains = defaultdict(set)
    for name, source in project.source_of.items():
        domains[source.contract.domain].add(name)
    for name, model in project.models.items():
        domains[model.spec.namespace.rpartition("_")[0]].add(name)
    unused = {domain: names for domain, names in sorted(domains.items()) if names.issubset(empty)}
    if len(unused) == len(domains):
        return set(), []
    return set().union(*unused.values()), [f"The tables of {domain} are all empty." for domain in unused]
