import pytest

from samplerlab.analysis.views.generation_snapshot import BranchPoint
from samplerlab.pages.generate.branch_tree import MAX_BRANCHES, BranchTree
from samplerlab.pages.state.settings import SessionSettings

CHAINS = ["greedy", "top_k(5)"]


def test_a_column_shows_one_branch_which_contains_only_earlier_forced_tokens():
    tree = BranchTree(len(CHAINS))
    first, later, earlier = BranchPoint(1, 3, 10), BranchPoint(2, 5, 11), BranchPoint(3, 4, 12)
    for point in (first, later, earlier):
        tree.add_branch(point)
    assert (tree.shown_branches, tree.inspected_step, tree.get_column_index(4)) == ([4], (4, 4), 1)
    assert tree.list_forced_tokens(3) == [first, later] and tree.list_forced_tokens(4) == [first, earlier]
    tree.write_to_settings(settings := SessionSettings(chains=CHAINS))
    assert BranchTree.from_settings(settings) == tree
    tree.select_completion(1)
    assert tree.shown_branches == []


@pytest.mark.parametrize(
    ("branch_values", "expected"), [([2, 0, 7], BranchTree(2)), ([0, 1, 7, 0], BranchTree(2, [(0, 1, 7)], [2]))]
)
def test_invalid_url_values_are_dropped(branch_values, expected):
    settings = SessionSettings(chains=CHAINS, branch_values=branch_values, shown_branches=[2, 3], inspected_step=[0])
    assert BranchTree.from_settings(settings) == expected


def test_the_branch_limit_rejects_only_new_branches():
    tree = BranchTree(1, [BranchPoint(0, position, 7) for position in range(MAX_BRANCHES)])
    tree.add_branch(BranchPoint(0, 0, 7))
    with pytest.raises(ValueError, match="40 branches"):
        tree.add_branch(BranchPoint(0, 0, 8))
