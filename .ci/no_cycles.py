"""A contract for import-linter. Its own `acyclic_siblings` does not see a cycle through a package's `__init__.py`."""

from graphlib import CycleError, TopologicalSorter

from importlinter import Contract, ContractCheck, output


class NoCycles(Contract):
    def check(self, graph, verbose):
        try:
            TopologicalSorter({name: graph.find_modules_that_directly_import(name) for name in graph.modules}).prepare()
        except CycleError as error:
            return ContractCheck(kept=False, metadata={"cycle": error.args[1]})
        return ContractCheck(kept=True)

    def render_broken_contract(self, check):
        output.print_error(" imports ".join(check.metadata["cycle"]))
