"""Forests, held as each row's parent. A root's parent is −1."""

from dataclasses import dataclass

import numpy as np

from hyperadapt.spec.points import Floats, Ints

ROOT = -1


@dataclass
class Forest:
    parents: Ints
    sizes: Ints  # how many rows are in each row's subtree
    order: list[int]  # every parent comes before its children

    @classmethod
    def of(cls, parents: Ints) -> Forest:
        """A cycle is cut where it closes."""
        above: list[int] = parents.tolist()
        order: list[int] = []
        reached_from = [-1] * len(above)
        for start in range(len(above)):
            row, trail = start, []
            while row != ROOT and reached_from[row] < 0:
                reached_from[row] = start
                trail.append(row)
                row = above[row]
            if row != ROOT and reached_from[row] == start:
                above[trail[-1]] = ROOT
            order += reversed(trail)
        sizes = [1] * (len(above) + 1)
        for row in reversed(order):
            sizes[above[row]] += sizes[row]
        return cls(np.array(above), np.array(sizes[:-1]), order)

    def ancestors(self, row: int) -> list[int]:
        chain = []
        while (row := int(self.parents[row])) != ROOT:
            chain.append(row)
        return chain

    def branches(self) -> Ints:
        """The top of each row's branch: its largest subtree that holds at most 1/4 of the rows."""
        tops = np.full(len(self.parents), ROOT)
        for row in self.order:
            parent = self.parents[row]
            if parent != ROOT and tops[parent] != ROOT:
                tops[row] = tops[parent]
            elif self.sizes[row] <= len(tops) / 4:
                tops[row] = row
        return tops

    def angles(self, sibling_order: Floats) -> Floats:
        """Each subtree gets a wedge in proportion to its size, and its top is in the middle."""
        # A wedge has its top's own share as a margin, half on either side.
        taken = [0.5] * (len(self.parents) + 1)
        starts = [0.0] * len(taken)
        above, sizes = self.parents.tolist(), self.sizes.tolist()
        for row in np.argsort(sibling_order, kind="stable").tolist():
            starts[row] = taken[above[row]]
            taken[above[row]] += sizes[row]
        for row in self.order:
            starts[row] += starts[above[row]]
        angles: Floats = (np.array(starts[:-1]) + self.sizes / 2) * (2 * np.pi / len(above))
        return angles
